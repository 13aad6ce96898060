"""The queue's order and times, held against what then happens."""

import re
from datetime import datetime, timedelta

import pytest

from quotas.planner import expected_start
from quotas.planner.demand import Owner
from quotas.queue.rules import Name, is_called, name_of_gang
from tests.api.calls import Api
from tests.cast import SECRETS, People
from tests.lending.playing import ON, team
from tests.lending.stage import Stage


@pytest.fixture
def start(world):
    def start(*teams, nodes=("a100-1", "a100-2"), gated=True, **settings):
        world.start(*teams, nodes=nodes, settings=settings)
        return Stage(world, dict.fromkeys(nodes, 8), gated=gated)

    return start


@pytest.fixture
def people(world):
    return People()


@pytest.fixture
def admin(people):
    return Api(people.api("admin"))


def moment(text):
    return text and datetime.fromisoformat(text)


@pytest.mark.parametrize("gated", [False, True], ids=["filter", "gate"])
def test_a_kept_gang_and_those_behind_it_start_and_end_as_foretold(start, admin, gated):
    stage = start(team("red"), team("blue", 16), gated=gated)
    jobs = {f"old-{n}": [stage.run("red", 8, f"a100-{n}", name=f"old-{n}", max_run_seconds=1000 * n)] for n in (1, 2)}
    jobs["eldest"] = [stage.submit("red", 8, name="eldest", max_run_seconds=5000)]
    jobs["urgent"] = [stage.submit("red", 8, name="urgent", priority=5, never_preempts=True, max_run_seconds=3000)]
    jobs["wide"] = stage.submit_gang("red", "wide", 2, 8, max_run_seconds=100)
    jobs["owed"] = stage.submit_gang("blue", "owed", 2, 8, max_run_seconds=700)
    stage.submit("red", 9, name="huge")
    stage.settle().settle(1000).end(*jobs.pop("old-1"))
    stage.settle()

    queue = admin.get("queue/")
    rows = {row["name"]: row for row in queue["results"]}
    assert list(rows) == ["owed", "urgent", "eldest", "wide", "huge", "old-2"]
    assert queue["totals"] == {"running": 1, "starting": 0, "waiting": 5}
    assert [rows["owed"][key] for key in ("kind", "pods", "gpus", "gpus_by_model")] == ["Gang", 2, 16, {"a100": 16}]
    for row in queue["results"][:5]:
        own = admin.get(f"pods/{row['namespace']}/{row['pod']}/")["explanation"]
        keys = ("expected_start", "reason", "place", "line_length")
        assert [row[key] for key in keys] == [own[key] for key in keys]
    assert rows.pop("huge")["expected_start"] is None
    assert (rows["owed"]["reserved"]["purpose"], rows["owed"]["reserved"]["room"]) == ("kept", dict(stage.nodes))
    ended, clock = {}, stage.world.clock
    while running := {name: pods[0] for name, pods in jobs.items() if name not in ended and all(stage.node_of(*pods))}:
        due = {
            name: stage.pods[pod.uid].bound_at + timedelta(seconds=pod.max_run_seconds) for name, pod in running.items()
        }
        name = min(due, key=due.get)
        stage.settle((due[name] - clock.now).total_seconds()).end(*jobs[name])
        ended[name] = clock.now
        stage.settle()
    assert ended == {name: moment(row["expected_end"]) for name, row in rows.items()}
    started = {name: stage.started_at.get(jobs[name][0].uid) for name in rows}
    assert started == {name: moment(row["expected_start"]) for name, row in rows.items()}
    assert started["owed"] < started["urgent"] <= started["eldest"] < started["wide"]


def test_guessed_starts_are_those_of_each_pods_page_also_where_the_work_runs_out(start, admin, monkeypatch):
    stage = start(team("red"), nodes=["a100-1"])
    for seconds in (100, 200, 300, 400, 500):
        pod = stage.run("red", 8, "a100-1")
        stage.settle(seconds).end(pod)
    stage.run("red", 8, "a100-1")
    waiting = [stage.submit("red", 8) for _ in range(5)]
    stage.settle(50)
    monkeypatch.setattr(expected_start, "MOST_LOOKS", 7)
    told = admin.column("queue/?state=waiting", "expected_start")
    assert told == [admin.get(f"pods/red/{pod.name}/")["explanation"]["expected_start"] for pod in waiting]
    assert (told[0] < told[1], told[-1]) == (True, None)


def test_an_eviction_ends_its_victim_and_starts_its_job_when_the_notice_is_over(start, admin, people):
    stage = start(team("red", 8), team("blue"), nodes=["a100-1"], **ON, noticeSeconds=300)
    victim, owed = stage.run("blue", 8, "a100-1"), stage.submit("red", 8, max_run_seconds=60)
    stage.settle()
    waiting, running = admin.get("queue/")["results"]
    assert waiting["reserved"] == {"purpose": "reclaim", "quota": {"a100": 8}, "room": {"a100-1": 8}}
    assert waiting["expected_start"] == admin.get(f"pods/red/{owed.name}/")["explanation"]["expected_start"]
    page = people.browser("admin").get("/queue/").text
    assert "Pods are being evicted for it." in page
    # The axis is 20 minutes long.
    bars = re.findall(r'<rect class="hue-\d+ ?(\w*)" x="([\d.]+)%" width="([\d.]+)%"', page)
    assert bars == [("", "0.00", "25.00"), ("expected", "25.00", "5.00")]

    stage.settle(299)
    assert stage.evicted == []
    stage.settle(1)
    assert [pod.uid for pod in stage.evicted] == [victim.uid]
    assert stage.started_at[owed.uid] == moment(waiting["expected_start"]) == moment(running["expected_end"])


def test_others_jobs_keep_their_place_and_lose_their_names_and_filters_tell_nothing_of_them(cast):
    world, member, outsider = cast.world, Api(cast.api("member")), Api(cast.api("outsider"))
    held = world.pod("sales", 1, name="held", labels={"gpuquota.io/user": "Outsider"})
    assert world.filter(held, ["t4-1"]).passed
    owner = Owner("batch/v1", "Job", "Nightly-29000", "owner")
    world.running("sales", 1, "t4-1", name="theirs", labels={"gpuquota.io/user": "other"}, controller=owner)

    rows = outsider.get("queue/")["results"]
    assert [(row["state"], row["name"], row["gpus"], row["place"]) for row in rows] == [
        ("starting", "held", 1, None),
        ("waiting", None, 1, 1),
        ("running", None, 2, None),
        ("running", "forecast", 1, None),
        ("running", "theirs", 1, None),
    ]
    shown = str(rows) + cast.browser("outsider").get("/queue/").text
    assert [word for word in (*SECRETS, "vision", cast.waiting.uid) if word in shown] == []
    for query in ("team=vision", "namespace=vision-ns", "kind=job&name=secret-job", "name=secret-queue"):
        assert (outsider.get(f"queue/?{query}")["count"], member.get(f"queue/?{query}")["count"] > 0) == (0, True)
    assert outsider.column("queue/?mine=true", "name") == ["held", "forecast"]
    assert outsider.column("queue/?kind=Jobs.batch&name=nightly-29000", "name") == ["theirs"]
    assert Api(cast.api("admin", team="sales")).column("queue/?mine=true", "name") == ["held", "forecast", "theirs"]
    assert "mine" in outsider.get("queue/?mine=perhaps", status=400)["message"]


@pytest.mark.parametrize(
    ("asked", "called"),
    [
        *((it, True) for it in ("lws/serve", "LeaderWorkerSet/serve/0", "/serve", "cronjob/nightly", "rayjob/tune")),
        *((it, False) for it in ("lws/serve/1", "job/serve", "cronjob/night", "cronjob/tune", "trainjob/serve")),
    ],
)
def test_a_job_is_found_by_the_names_that_people_know(asked, called):
    names = [name_of_gang("LeaderWorkerSet/serve/0"), Name("Job", "nightly-29000"), Name("RayCluster", "tune-x7k2p")]
    assert is_called(Name(*asked.split("/", 1)), names, ["CronJob", "RayJob"]) is called
