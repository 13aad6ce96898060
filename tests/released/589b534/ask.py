"""Calls every route of the portal that fill.py left, and prints the calls with their answers. Only for 589b534."""

import json
import re
import sys
from datetime import datetime, timedelta
from importlib import import_module
from pathlib import Path

from driver import SERVERS, Driver, fields_of

secrets = json.load(sys.stdin)
driver = Driver(datetime.fromisoformat(secrets["now"]))

from django.urls import get_resolver, resolve  # noqa: E402
from interface import routes_of  # noqa: E402

from tests.extender import wire  # noqa: E402
from tests.pages.forms import _Values  # noqa: E402

POLICY = Path(__file__).with_name("policy.yaml").read_text()
JANUARY = "from=2025-01-01&to=2025-02-01"
MANIFEST = {"apiVersion": "v1", "kind": "Pod"} | wire.pod(1)
SMALL_POLICY = "{apiVersion: gpuquota.io/v1, kind: Policy, teams: [{name: sales, costCenter: '9'}]}"
calls, called = [], {}


def call(status=None, **given):
    """Without `status`, it must succeed."""
    answer = driver.answer(given)
    assert answer.get("status", 0) == status or (status is None and answer.get("status", 0) < 400), (given, answer)
    calls.append(given | {"answer": answer})
    if "request" in given:
        server, path = given.get("server", "web"), given["request"].split()[1].partition("?")[0]
        match = resolve(path, import_module(SERVERS[server]).ROOT_URLCONF)
        called.setdefault(
            (server, re.sub(r"\(\?P<\w+>[^)]*\)|<[^>]+>", "{}", f"/{match.route}").replace("^", "").strip("$")), path
        )
    return answer.get("body")


def api(request, body=None, who="ada", status=None, kind=None):
    method, route = request.split() if " " in request else ("GET", request)
    headers = {"Authorization": f"Bearer {secrets['tokens'][who]}"}
    headers |= ({"If-Match": "*"} if method in ("PATCH", "DELETE") else {}) | ({"Content-Type": kind} if kind else {})
    return call(
        status, request=f"{method} /api/v1/{route}", headers=headers, **({} if body is None else {"body": body})
    )


def page(path, form=None, who="ada", status=None):
    headers = {"Cookie": f"sessionid={secrets['sessions'][who]}"} if who else {}
    if form is None:
        return call(status, request=f"GET {path}", headers=headers)
    return call(status, request=f"POST {path}", headers=headers, form=form)


def submit(path, **changes):
    """Opens a form, and sends it with the values that it shows. If that gives a preview, it saves."""
    page(path)
    form = _Values(driver.reply.text).values | changes
    form = {key: None if key == "version" else value for key, value in form.items() if key != "csrfmiddlewaretoken"}
    page(path, form)
    if driver.reply.status_code == 200:
        assert "save" in fields_of(driver.reply), (path, re.findall("error.*", driver.reply.text))
        page(path, form | {"save": None}, status=302)


def extender(path, body):
    return call(server="extender", request=f"POST {path}", body=body)


def webhook(verb, item):
    request = {"uid": "call", "namespace": "vision", "name": "job", "object": item, "dryRun": True}
    return call(server="webhook", request=f"POST /webhooks/{verb}", body={"request": request})


def after(days):
    return (driver.clock.now + timedelta(days=days)).isoformat()


def read_reports():
    for query in ("group_by=team", "group_by=cost_center", "group_by=model", "team=interns", "format=csv"):
        api(f"reports/usage/?{JANUARY}&{query}")
    api(f"reports/pods/?{JANUARY}")


# What is stored.
call(command=["migrate"])
call(command=["export"])
for who in secrets["tokens"]:
    api("me/", who=who, status=401 if who in ("gone", "expired", "revoked") else 200)
for route in """
    overview/ history/ checklist/ teams/ teams/vision/ teams/platform/ teams/vision/usage/ teams/research/usage/
    teams/speech/pools/ teams/vision/grants/ teams/speech/namespaces/ teams/sales/budgets/ workloads/ pods/
    pods/?state=ended pods/vision/train-0/ pods/vision/held/ pods/vision/waiting/ fit/?team=speech&model=t4&gpus=1
    nodes/ node-load/ pool-status/ reclaims/ requests/ requests/2/ policy/ policy/?format=yaml policy/table/
    policy/table/?format=xlsx settings/ guard/ load/ models/ models/a100/ resources/ resources/example.com/npu/ pools/
    pools/inference/ reports/usage/ reports/usage/?format=xlsx reports/pods/?format=csv budgets/ prices/ idle-pods/
    destinations/ destinations/2/ deliveries/ audit/?page_size=100 tokens/ people/ people/mark/ schema/ docs/
""".split():  # noqa: SIM905
    api(route)
read_reports()
api("teams/sales/", who="mark", status=404)
api("nowhere/", status=404)
call(server="extender", request="GET /metrics")
for server in SERVERS:
    for probe in ("healthz", "readyz"):
        call(server=server, request=f"GET /{probe}")
for path in """
    / /history/ /setup/ /teams/ /teams/vision/ /workloads/ /workloads/pods/ /workloads/pods/vision/waiting/ /fit/
    /nodes/ /nodes/load/ /lending/ /requests/ /requests/2/ /policy/ /policy/export/ /policy/import/ /reports/
    /reports/pods/ /reports/prices/ /budgets/ /idle/ /notifications/ /notifications/deliveries/ /what-if/ /what-if/1/
    /audit/ /account/ /tokens/ /people/
""".split():  # noqa: SIM905
    page(path)
page("/teams/vision/", who="mark")
page("/teams/sales/", who="mark", status=404)
page("/login/", who=None)
page("/login/", {"username": "lena", "password": secrets["password"]}, who=None, status=302)
page("/login/", {"username": "gone", "password": secrets["password"]}, who=None)
page("/login/oidc/", {}, who=None, status=404)
page("/login/oidc/callback/", who=None, status=404)
for command in (
    ["status"],
    ["why", "vision/waiting"],
    ["scheduler-config", "--url", "http://portal.invalid/scheduler"],
):
    call(command=command)

# What is stored still decides: vision uses 6 of its 8 a100, sales has spent its budget, and a100-1 is busy.
NODES = ["a100-1", "a100-2", "t4-1"]
extender("/scheduler/filter", wire.by_name(wire.pod(3, "too-large"), NODES))
extender("/scheduler/predicates", wire.whole(wire.pod(1, "over-budget", "sales"), NODES))
extender("/scheduler/filter", wire.by_name(wire.pod(1, "fits", "transcripts"), NODES))
extender("/scheduler/preempt", wire.victims_by_uid(wire.pod(3, "too-large"), {"a100-2": ["other"]}))
for verb in ("prioritize", "priorities", "screen"):
    extender(f"/scheduler/{verb}", wire.by_name(wire.pod(0, "plain"), NODES))
extender("/scheduler/screen-preempt", wire.victims_by_uid(wire.pod(0, "plain"), {"a100-2": ["other"]}))
for verb in ("predicate", "predicate-v1.9"):
    extender(f"/volcano/{verb}", {"task": {"Pod": wire.pod(3, "too-large")}, "node": {"Name": "a100-2"}})
group = {"Spec": {"MinMember": 2, "MinResources": {"nvidia.com/gpu": "64"}}}
extender("/volcano/jobEnqueueable", {"job": {"Namespace": "vision", "Tasks": {}, "PodGroup": group}})
webhook("mutate", wire.pod(1, "new"))
webhook("validate", wire.pod(3, "new", nodeName="a100-2"))
webhook("binding", {"metadata": {"name": "job", "uid": "too-large"}, "target": {"name": "a100-2"}})
api("PATCH teams/platform/", {"quotas": []}, status=400)
api("POST teams/", {"name": "mine"}, who="read-only", status=403)
api("POST policy/apply/?dry_run=true", POLICY, kind="application/yaml")

# Changes through the API.
api("POST fit/", MANIFEST)
api("POST policy/import/?format=table", "team,model,limit\nlegal,t4,1\n", kind="text/csv")
api("POST policy/apply/", SMALL_POLICY, kind="application/yaml")
for section, spec, change in (
    ("teams", {"name": "legal"}, {"namespaces": ["legal"]}),
    ("models", {"name": "l4"}, {"pricePerHour": 1}),
    ("resources", {"name": "example.com/tpu"}, {"gpus": 2}),
    ("pools", {"name": "spare", "nodeSelector": {"spare": "yes"}}, {"teams": []}),
):
    api(f"POST {section}/", spec)
    api(f"PATCH {section}/{spec['name']}/", change)
    api(f"DELETE {section}/{spec['name']}/")
for section, change in (
    ("settings", {"gangSeconds": 200}),
    ("guard", {"method": "filter"}),
    ("load", {"hotValue": []}),
):
    api(f"PATCH {section}/", change)
api("POST requests/", {"team": "vision", "model": "h100", "gpus": 1, "until": after(1), "reason": "A demo"}, who="mark")
api("POST requests/6/approve/", {"gpus": 0.5}, who="lena")
api("POST requests/7/decline/", {"note": "No"}, who="lena")
api("POST requests/3/withdraw/", who="mark")
api("POST prices/corrections/", {"model": "a100", "price_per_hour": 2, "since": after(-1), "reason": "A rebate"})
api("POST destinations/", {"name": "new", "address": "json://hooks.invalid/new"})
api("PATCH destinations/3/", {"kinds": ["grant"]})
api("POST destinations/3/test/")
api("DELETE destinations/3/")
api(f"POST tokens/{api('POST tokens/', {'name': 'new'})['id']}/revoke/")
api("POST people/", {"login": "nina"})
api("PATCH people/nina/", {"role": "auditor"})

# Changes through the pages.
submit("/policy/new/teams/", name="legal")
submit("/policy/edit/teams/legal/", costCenter="12")
submit("/policy/delete/teams/legal/")
submit("/policy/settings/", gangSeconds="100")
submit("/policy/guard/", method="both")
page("/policy/load/")
submit("/policy/document/", document=SMALL_POLICY.replace("9", "10"))
submit("/requests/new/", team="vision", model="a100", gpus="1", until="2025-03-01T12:00", reason="A demo")
submit("/requests/8/", action="approve")
page("/requests/9/", {"action": "decline", "note": "No"}, status=302)
page("/requests/8/", {"action": "withdraw"}, status=302)
submit("/reports/prices/correct/", model="t4", per_hour="0.2", reason="A rebate")
submit("/notifications/new/", name="newer", address="json://hooks.invalid/newer", kinds=["grant"])
submit("/notifications/1/edit/", name="all", kinds=["grant"])
page("/notifications/1/test/", {}, status=302)
submit("/notifications/2/delete/")
page("/fit/", {"manifest": json.dumps(MANIFEST)})
page("/what-if/1/", {"action": "delete"}, status=302)
page("/what-if/", {"proposal": SMALL_POLICY, "source": "history"}, status=302)
page("/tokens/", {"name": "from a page", "days": "30"})
submit("/tokens/4/revoke/")
submit("/people/new/", username="omar", password=secrets["password"])
submit("/people/omar/edit/", role="auditor")
page("/account/mail/", {"email": "ada@example.org", "kinds": ["grant"]}, status=302)
for route in ("policy/", "requests/", "destinations/", "people/", "me/"):
    api(route)

# Each route names its methods when it is sent one that it lacks.
for (server, _), path in list(called.items()):
    given = {"server": server, "request": f"TRACE {path}"}
    given["headers"] = {"Cookie": f"sessionid={secrets['sessions']['ada']}"} if server == "web" else {}
    if (answer := driver.answer(given))["status"] == 405:
        calls.append(given | {"answer": answer})
password = {"current": secrets["password"], "password": "a new long password", "again": "a new long password"}
page("/account/", password, who="mark", status=302)
page("/logout/", {}, status=302)

# The closed month is the same after all those changes, and after the worker has summed another day.
call(time=after(1))
call(task="gpuquota.tend_bills")
read_reports()

routes = {
    (server, route)
    for server, module in SERVERS.items()
    for route in routes_of(get_resolver(import_module(module).ROOT_URLCONF))
}
assert routes <= called.keys(), routes - called.keys()
print(json.dumps(calls))
