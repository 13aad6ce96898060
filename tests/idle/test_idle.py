"""Idle GPUs, from a real Prometheus that scrapes series shaped as the exporters' are."""

from datetime import timedelta

import pytest

from quotas.idle import services as idle
from quotas.idle.activity import find_idle
from quotas.idle.models import IdleSpell
from quotas.notifications.models import Notification
from quotas.sandbox.processes import HOST, free_port
from tests.api.calls import Api
from tests.cast import SECRETS
from tests.load import servers
from tests.world import team

UTIL, ENGINE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"


def series(metric, name, value, **labels):
    labels = {"namespace": "lab", "pod": name, "container": "main"} | labels
    return metric + "{" + ",".join(f'{key}="{text}"' for key, text in labels.items()) + f"}} {value}"


def nvidia(name, value, gpu=0, metric=UTIL, **labels):
    return series(metric, name, value, gpu=gpu, UUID=f"GPU-{name}-{gpu}", Hostname="a100-1", **labels)


def amd(name, value, metric="gpu_gfx_activity", partition="NA"):
    return series(metric, name, value, gpu_id=0, serial_number=name, gpu_partition_id=partition, hostname="a100-1")


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with servers.prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        yield server


@pytest.fixture
def lab(cast, prometheus, settings):
    """Starts pods in a team whose GPUs cost 2 an hour, and are idle after three minutes."""
    settings.PROMETHEUS_URL, settings.WHITENOISE_AUTOREFRESH = prometheus.url, True
    cast.world.apply(teams=[team("lab", any=100)], settings={"idleMinutes": 3}, pools=[{"name": "big", "teams": None}])
    cast.world.add_nodes("a100-2", gpus=100)
    return lambda name, gpus=1, **facts: cast.world.running(
        "lab", gpus, facts.pop("node", "a100-2"), name=name, **facts
    )


@pytest.fixture
def watch(clock):
    def watch(minutes):
        for _ in range(minutes):
            clock.advance(60)
            find_idle()

    return watch


@pytest.fixture
def listed(cast):
    api = Api(cast.api("admin"))
    return lambda key, query="": {row["name"]: row[key] for row in api.get(f"idle-pods/{query}")["results"]}


def test_each_exporters_way_of_saying_it(cast, lab, prometheus, watch, listed):
    relabelled = {"namespace": "gpu-operator", "pod": "dcgm-exporter-x", "exported_namespace": "lab"}
    slices = {"requests": {"nvidia.com/mig-1g.5gb": 2}, "node": "a100-mig"}
    cast.world.add_nodes("a100-mig", allocatable={"nvidia.com/mig-1g.5gb": 7})
    pods = {
        "plain": (1, [nvidia("plain", 4)]),
        "busy": (1, [nvidia("busy", 5)]),
        "relabelled": (1, [nvidia("relabelled", 0, exported_pod="relabelled", **relabelled)]),
        "namesake": (1, [nvidia("namesake", 0, namespace="elsewhere")]),
        "one-of-four": (4, [nvidia("one-of-four", 90 * (gpu == 2), gpu) for gpu in range(4)]),
        "half-seen": (2, [nvidia("half-seen", 0)]),
        "disputed": (1, [nvidia("disputed", 0), nvidia("disputed", 0.5, metric=ENGINE)]),
        "video": (1, [nvidia("video", 0), nvidia("video", 70, metric="DCGM_FI_DEV_ENC_UTIL")]),
        "only-video": (1, [nvidia("only-video", 0, metric="DCGM_FI_DEV_DEC_UTIL")]),
        "mig-blind": (1, [nvidia("mig-blind", 0, GPU_I_ID=1)]),
        "amd": (1, [amd("amd", 0)]),
        "amd-prefixed": (1, [amd("amd-prefixed", 1, "amd_gpu_gfx_activity", 0)]),
        "amd-busy": (1, [amd("amd-busy", 64)]),
        "amd-partition": (1, [amd("amd-partition", 0, partition=3)]),
        "nan": (1, [nvidia("nan", "NaN")]),
        "negative": (1, [nvidia("negative", -1)]),
        "unseen": (1, []),
    }
    for name, (gpus, _) in pods.items():
        lab(name, gpus)
    lab("mig", **slices)
    lines = [line for _, lines in pods.values() for line in lines]
    prometheus.export(*lines, nvidia("mig", 0.01, metric=ENGINE, GPU_I_ID=1))
    watch(3)
    assert not listed("idle_gpus", "?show=all")
    watch(1)
    whole = dict.fromkeys(["plain", "relabelled", "half-seen", "amd", "amd-prefixed"], 1)
    assert listed("idle_gpus") == whole | {"one-of-four": 3, "mig": pytest.approx(1 / 7, abs=1e-5)}


def test_hours_and_cost_follow_the_price_and_end_with_a_spike(cast, lab, prometheus, watch, listed):
    lab("priced", 2)
    lab("free", node="t4-1")
    quiet = [nvidia("priced", 0, 0), nvidia("priced", 0, 1), nvidia("free", 0)]
    prometheus.export(*quiet)
    watch(7)
    cast.world.apply(models=[{"name": "a100", "pricePerHour": 5}])
    watch(3)
    assert listed("gpu_hours") == pytest.approx({"priced": 2 * 9 / 60, "free": 9 / 60})
    assert listed("cost") == pytest.approx({"priced": 2 * (6 * 2 + 3 * 5) / 60, "free": None})

    prometheus.export(nvidia("priced", 80, 0), nvidia("priced", 80, 1), quiet[2])
    prometheus.export(*quiet)
    watch(1)
    assert listed("idle_now", "?show=all") == {"priced": False, "free": True}
    assert listed("gpu_hours", "?show=all")["priced"] == pytest.approx(0.3)
    idle.prune(cast.world.clock.now + timedelta(days=31))
    assert listed("idle_now", "?show=all") == {"free": True}


def test_missing_metrics_never_count(cast, lab, prometheus, watch, listed, settings):
    lines = [nvidia("early", 0), nvidia("late", 0)]
    prometheus.export(*lines)
    lab("early")
    watch(2)
    lab("late")
    watch(2)
    assert listed("idle_seconds") == {"early": 180}

    prometheus.export()
    watch(2)
    assert not listed("idle_seconds")
    assert "no GPU metrics for any running pod" in cast.browser("admin").get("/idle/").text
    prometheus.export(*lines)
    watch(3)
    assert listed("idle_seconds") == {"early": 300}

    settings.PROMETHEUS_URL = f"http://{HOST}:{free_port()}"
    watch(4)
    assert not listed("idle_seconds")
    seen = [login for login in ("admin", "lead") if "refused the connection" in cast.browser(login).get("/idle/").text]
    assert seen == ["admin"]
    settings.PROMETHEUS_URL = prometheus.url
    watch(1)
    assert listed("idle_seconds") == {"early": 300}


def test_a_namesake_or_a_move_starts_afresh(cast, lab, prometheus, watch, listed):
    prometheus.export(nvidia("again", 0), nvidia("moved", 0))
    first, _ = lab("again"), lab("moved")
    watch(4)
    cast.world.end(first)
    lab("again")
    assert listed("team") == {"moved": "lab"}
    watch(1)
    assert listed("team") == {"moved": "lab"}
    cast.world.apply(teams=[team("lab", namespaces=[]), team("heir", namespaces=["lab"], any=9)])
    watch(4)
    assert listed("team") == {"moved": "heir", "again": "heir"}
    assert listed("idle_seconds", "?show=all&team=lab") == {"moved": 240, "again": 180}


def test_a_team_is_warned_by_policy_once_and_at_most_hourly(cast, lab, prometheus, watch):
    warnings = Notification.objects.filter(kind="idle").order_by("id")
    prometheus.export(*(nvidia(name, 0) for name in ("a", "b", "c")))
    lab("a")
    lab("b")
    watch(6)
    assert not warnings.exists()
    cast.world.apply(settings={"warnAboutIdle": True})
    lab("c")
    watch(5)
    (warning,) = warnings.all()
    assert (warning.team, warning.subject) == ("lab", "Idle GPUs in 2 pods of lab")
    assert "lab/a: 1 of 1 a100 idle, 0.1 GPU-hours, 0.20 USD" in warning.body
    for _ in range(2):
        cast.world.clock.advance(3600)
        watch(1)
    assert [item.subject for item in warnings.all()[1:]] == ["Idle GPUs in 1 pod of lab"]


def test_only_the_team_sees_its_idle_pods(cast, lab, prometheus, watch):
    prometheus.export(*(nvidia("secret-job-0", 0, gpu, namespace="vision-ns") for gpu in (0, 1)))
    watch(4)
    IdleSpell.objects.update(person="<script>")
    shown = cast.browser("viewer").get("/idle/?sort=-cost").text
    assert ("secret-job-0" in shown, "&lt;script&gt;" in shown, "<script>" in shown) == (True, True, False)
    assert Api(cast.api("lead")).get("idle-pods/?team=research")["current"] == pytest.approx(
        {"pods": 1, "gpu_hours": 0.1, "cost": 0.2}
    )
    for login, told in (("viewer", True), ("outsider", False)):
        assert ("2 GPUs are idle in 1 pod." in cast.browser(login).get("/").text) == told
    hidden = Api(cast.api("outsider")).get("idle-pods/?show=all")
    assert (hidden["count"], hidden["idle_gpus"], hidden["recent"]["gpu_hours"]) == (0, 0, 0)
    assert not [secret for secret in SECRETS if secret in cast.browser("outsider").get("/idle/?show=all").text]
    assert cast.browser("anonymous").get("/idle/").status_code == 302


def test_without_prometheus_the_page_says_what_to_set(cast):
    find_idle()
    assert "GPUQUOTA_PROMETHEUS_URL" in cast.browser("admin").get("/idle/").text
