"""Lives through six weeks on an empty database, and prints the time and the secrets. It runs only under 589b534."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from driver import Driver

driver = Driver(datetime(2025, 1, 27, 9, tzinfo=UTC))
clock = driver.clock

from quotas import models  # noqa: E402
from quotas.cluster import simulations  # noqa: E402
from quotas.services import billing, budgets, daemon_sets, delivery, idle, load, reminders, sign_in, sync  # noqa: E402
from quotas.services import simulations as replays  # noqa: E402
from tests.lending import playing  # noqa: E402
from tests.placement import dra  # noqa: E402
from tests.placement.test_claims import H100, see  # noqa: E402
from tests.world import World  # noqa: E402

DAY = 86400
PASSWORD = "correct horse battery"


class SlowWorld(World):
    def pod(self, *arguments, **facts):
        clock.advance(1)  # rows of the same moment would be listed in any order
        return super().pod(*arguments, **facts)


world, tokens = SlowWorld(clock), {}


def command(*arguments, given=""):
    assert driver.answer({"command": arguments, "input": given})["status"] == 0


def api(who, request, body=""):
    clock.advance(1)
    method, route = request.split()
    headers = {"Authorization": f"Bearer {tokens[who]}", "If-Match": "*"}
    answer = driver.answer({"request": f"{method} /api/v1/{route}", "headers": headers, "body": body})
    assert answer["status"] < 300, answer
    return answer["body"]


def sign_in_as(login, password=PASSWORD):
    driver.answer({"request": "POST /login/", "form": {"username": login, "password": password}})
    return driver.reply.cookies["sessionid"].value if password == PASSWORD else None


def issue(login, name, **options):
    from quotas.services import audit, tokens

    return tokens.issue(models.User.objects.get(username=login), name, audit.Actor(login, "page"), **options)[1]


def after(days):
    return (clock.now + timedelta(days=days)).isoformat()


def ask_for(gpus, **terms):
    terms = {"team": "vision", "model": "a100", "gpus": gpus, "until": after(30), "reason": "A paper's due"} | terms
    return api("mark", "POST requests/", terms)["id"]


def pass_time(seconds):
    """With the watcher and the worker at work."""
    clock.advance(seconds)
    models.Ledger.objects.update(
        watcher="watcher-0", watched_at=clock.now, lease_until=clock.now + timedelta(seconds=10)
    )
    world.tend()
    while billing.tend():
        pass
    budgets.tend()


# January: the policy, people and nodes, and the first pods.
command("migrate")
command("apply", "-f", str(Path(__file__).with_name("policy.yaml")))
extra = {"name": "platform", "namespaces": ["platform"], "quotas": [{"model": "a100", "limit": 1}]}
document = json.dumps({"apiVersion": "gpuquota.io/v1", "kind": "Policy", "teams": [extra]})
command("apply", "-f", "-", "--managed", "--source", "git", given=document)
command("token", "create", "--admin", "ada")
tokens["ada"] = issue("ada", "laptop")
api("ada", "PATCH people/ada/", {"password": PASSWORD})
for login, role in (("lena", ""), ("mark", ""), ("audrey", "auditor"), ("gone", "")):
    api("ada", "POST people/", {"login": login, "password": PASSWORD} | ({"role": role} if role else {}))
    tokens[login] = issue(login, "laptop")
api("ada", "PATCH people/gone/", {"active": False})
for name, who, options in (
    ("team", "lena", {"team": "vision"}),
    ("read-only", "ada", {"read_only": True}),
    ("expired", "ada", {"expires_at": after(2)}),
    ("revoked", "ada", {}),
):
    made = api(who, "POST tokens/", {"name": name} | options)
    tokens[name] = made["secret"]
api("ada", f"POST tokens/{made['id']}/revoke/")
api("ada", "POST destinations/", {"name": "everything", "address": "json://hooks.invalid/all"})
api(
    "ada",
    "POST destinations/",
    {"name": "vision", "address": "json://hooks.invalid/", "team": "vision", "kinds": ["grant"]},
)
api(
    "ada",
    "POST teams/",
    {"name": "interns", "parent": "research", "namespaces": ["interns"], "quotas": [{"model": "any"}]},
)

world.add_nodes("a100-1", "a100-2")
world.add_nodes("t4-1", labels={"example.com/card": "t4"})
world.add_nodes("h100-1", allocatable={})
see(dra.device_class(dra.NVIDIA, kind="gpu"), dra.resource_slice("h100-1", H100, H100))
for namespace in ("vision", "sales", "trial", "platform", "interns", "visitors"):
    world.add_namespace(namespace)
world.add_namespace("transcripts", **{"example.com/team": "speech"})
world.list_pods()
daemon_sets.record([models.DaemonSet(namespace="gpu", name="device-plugin", tolerations=[{"operator": "Exists"}])])

by_mark = {"labels": {"gpuquota.io/user": "mark"}}
world.running("vision", 4, name="train-0", owner_kind="Job", owner_name="train", **by_mark)
short = [world.running("transcripts", 2, name="tune"), world.running("interns", 1, name="homework")]
world.running("sales", 1, "t4-1", name="forecast")
pass_time(DAY)
api("ada", "PATCH models/a100/", {"pricePerHour": 2})
pass_time(DAY)
for pod in short:
    world.end(pod)
correction = {"model": "t4", "pool": "inference", "price_per_hour": 0.25, "since": after(-1), "reason": "A rebate"}
api("ada", "POST prices/corrections/", correction)
api("ada", "PATCH models/a100/", {"pricePerHour": 2.4})
api("lena", f"POST requests/{ask_for(1, until=after(1))}/approve/", {})

# February: January closes, and a team goes.
pass_time(9 * DAY)
api("ada", "DELETE teams/interns/")
api("lena", f"POST requests/{ask_for(2)}/approve/", {"note": "Good luck"})
api("lena", f"POST requests/{ask_for(1, since=after(20))}/approve/", {})
api("lena", f"POST requests/{ask_for(8)}/decline/", {"note": "Too many"})
api("mark", f"POST requests/{ask_for(3)}/withdraw/")
for gpus in (1, 2, 3, 4):
    ask_for(gpus)
pass_time(2 * DAY)

# The last hour: a reclaim, and pods in every state.
world.running("visitors", 4, name="long")
guests = playing.fill(world, "visitors", 6, 2, node="a100-2")
pass_time(600)
claimant = playing.unplaced(world, "transcripts", 2, name="decode")
playing.search()
assert playing.advance(world, 6) == {guests[1].uid}
world.end(guests[1])
assert world.filter(claimant, ["a100-2"]).passed
world.see(claimant, node="a100-2", bound_at=clock.now)
playing.advance(world)
world.end(guests[0])

see(dra.claim("card", "vision"))
with_claim = world.pod("vision", requests={}, claims=("card",), name="claimed")
assert world.filter(with_claim, ["h100-1"]).passed
see(dra.allocated(dra.claim("card", "vision"), "h100-1", 0))
world.see(with_claim, node="h100-1", bound_at=clock.now)
world.running("trial", 1, "t4-1", name="observed")
world.see(world.pod("platform", name="bypass"), node="a100-2", bound_at=clock.now)
for _ in range(4):
    pass_time(60)
    idle.record({("vision", "train-0"): {"GPU-0": 0, "GPU-1": 90}}, clock.now, idle.time_since_reading(clock.now))
idle.warn_teams(clock.now)

sessions = {login: sign_in_as(login) for login in ("ada", "mark")}
sign_in_as("lena", "a wrong password")
sign_in.accept_identity(sign_in.Identity("https://id.invalid", "subject-1", "olga@example.org", ["vision-staff"]))
tokens["olga"] = issue("olga@example.org", "laptop")
proposal = "{apiVersion: gpuquota.io/v1, kind: Policy, settings: {reclaim: false}}"
form = {"proposal": proposal, "source": "history"}
driver.answer({"request": "POST /what-if/", "form": form, "headers": {"Cookie": f"sessionid={sessions['ada']}"}})
simulations.run(*replays.queued())

world.running("transcripts", 1, "t4-1", name="serve", priority_class="serving")
assert world.filter(world.pod("vision", 2, name="held", **by_mark), ["a100-2"]).passed
world.refused("vision", 4, name="waiting", **by_mark)
world.refused("sales", 1, name="over-budget")
world.see(world.pod("transcripts", 8, name="gated", gated=True))
world.see(world.pod("transcripts", 1, name="worker-0", gang="gang/ring", gang_size=2))
load.record_reading("cpu_usage_avg_5m", {"a100-1": 0.9, "a100-2": 0.2, "t4-1": 0.1})
results = {
    sync.Target("ConfigMap", "gpuquota", "gpuquota-policy"): sync.Result("1f", "1f", wrote=True),
    sync.Target("Node", "", "t4-1"): sync.Result("gpuquota.io/pool=inference:NoSchedule", "", error="403 Forbidden"),
}
sync.record_pass("", results)
reminders.raise_due()
delivery.route()
pass_time(1)
print(json.dumps({"now": clock.now.isoformat(), "tokens": tokens, "sessions": sessions, "password": PASSWORD}))
