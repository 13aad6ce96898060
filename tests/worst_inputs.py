"""The CPU time and memory that each input takes at its worst. A measurement, which the suite does not run:

    .venv/bin/pytest -qs tests/worst_inputs.py -k trace

Memory is the rise of the process's peak resident size (Linux), and includes the test client's copies of the body.
"""

import ctypes
import gc
import io
import re
import signal
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import msgspec
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

import portal.wsgi  # noqa: F401  (for its setting of the garbage collector)
from quotas.kube.formats.objects import PodObject
from quotas.ledger import inventory, pods
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import Node
from quotas.replay import trace
from quotas.replay.jobs import SimulationError
from tests.importers.workbooks import workbook
from tests.replay.test_trace import Policy, PolicyIndex, Snapshot
from tests.world import team

MIB = 2**20
MOST_SECONDS = 20


def fill(item, size, separator=","):
    """As many items as fit. In each, @ stands for its number."""
    if "@" not in item:
        return separator.join([item] * int(size // len((item + separator).encode())))
    return times(item, int(size // len((item.replace("@", "123456") + separator).encode())), separator)


def times(item, count, separator=","):
    parts = item.split("@")
    return separator.join([number.join(parts) for number in map(str, range(count))])


def kib(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def stop(*_):
    pytest.fail(f"stopped after {MOST_SECONDS} s of CPU", pytrace=False)


@contextmanager
def measured(name, size):
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    memory, started, outcome = kib("VmRSS"), time.process_time(), []
    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
    try:
        yield outcome
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    seconds, rise = time.process_time() - started, (kib("VmHWM") - memory) / 1024
    print(f"\n{name:42} {size / MIB:5.1f} MiB {seconds:5.2f} s {rise:4.0f} MiB  {outcome[0]!s:.150}", end="")


def send(name, client, path, body, content_type="application/json"):
    body = body if isinstance(body, bytes) else body.encode()
    with measured(name, len(body)) as outcome:
        response = client.generic("POST", path, body, content_type)
        outcome.append(f"{response.status_code} {response.content[:200].decode(errors='replace')}")


GPU = '{"resources":{"limits":{"nvidia.com/gpu":"1"}}}'
NAMES = times('"a100-@"', 5000)


def pod(spec='"x":0', metadata='"x":0', containers=GPU, status=""):
    return (
        f'{{"metadata":{{"uid":"u","name":"p","namespace":"vision",{metadata}}},'
        f'"spec":{{"containers":[{containers}],{spec}}},"status":{{{status}}}}}'
    )


def terms(text):
    required = f'"requiredDuringSchedulingIgnoredDuringExecution":{{"nodeSelectorTerms":[{text}]}}'
    return pod(f'"affinity":{{"nodeAffinity":{{{required}}}}}')


def term(key, operator, values=""):
    return f'{{"matchExpressions":[{{"key":"{key}","operator":"{operator}","values":[{values}]}}]}}'


def limits(text, more=""):
    return f'{{"resources":{{"limits":{{{text}}}}}{more}}}'


PODS = {
    "plain": lambda size: pod(),
    "empty containers": lambda size: pod(containers=fill("{}", size)),
    "fewer empty containers": lambda size: pod(containers=fill("{}", min(size, 9e6))),
    "containers": lambda size: pod(containers=GPU + "," + times(limits('"cpu":"@m","a/b":"@k"'), 39_000)),
    "shares": lambda size: pod(containers=times(limits('"tencent.com/vcuda-core":"1"'), 50_000)),
    "sidecars": lambda size: pod(
        '"initContainers":[' + times(limits('"a/@":"1"', ',"restartPolicy":"Always"'), 20_000) + "]"
    ),
    "resources": lambda size: pod(containers=GPU + "," + limits(times('"a/@":"@k"', 79_000))),
    "too many resources": lambda size: pod(containers=limits(fill('"a/@":1', size))),
    "labels": lambda size: pod(metadata='"labels":{' + times('"k@":"@"', 400_000) + "}"),
    "annotations": lambda size: pod(metadata='"annotations":{' + fill('"@":"ab"', size) + "}"),
    "selector": lambda size: pod('"nodeSelector":{' + fill('"@":"ab"', size) + "}"),
    "empty terms": lambda size: terms(fill("{}", min(size, 9e6))),
    "terms": lambda size: terms(fill(term("k@", "Exists"), size)),
    "kept terms": lambda size: terms(times(term("k@", "Exists"), 499) + "," + term("host", "Exists")),
    "kept terms of one label": lambda size: terms(times(term("host", "Gt", '"@"'), 500)),
    "kept values": lambda size: terms(term("host", "In", times('"b100-@"', 10_000))),
    "values": lambda size: terms(term("k", "In", fill('"ab"', size))),
    "claims": lambda size: pod('"resourceClaims":[' + fill('{"resourceClaimName":"c@"}', size) + "]"),
    "most claims": lambda size: pod('"resourceClaims":[' + times('{"resourceClaimName":"c@"}', 1000) + "]"),
    "owners": lambda size: pod(metadata='"ownerReferences":[' + fill("{}", min(size, 9e6)) + "]"),
    "conditions": lambda size: pod(status='"conditions":[' + fill("{}", min(size, 9e6)) + "]"),
    "tolerations": lambda size: pod('"tolerations":[' + fill('{"":[[[[[[[[]]]]]]]]}', size) + "]"),
    "empty tolerations": lambda size: pod('"tolerations":[' + fill("{}", size) + "]"),
    "empty gates": lambda size: pod('"schedulingGates":[' + fill("{}", size) + "]"),
    "gates": lambda size: pod('"schedulingGates":[' + fill('{"":""}', size) + "]"),
}


@pytest.fixture
def scheduler(world, settings):
    settings.MIDDLEWARE, settings.ROOT_URLCONF = [], "scheduler_api.urls"
    world.start(team("vision", a100=2), nodes=())
    labels = ({"nvidia.com/gpu.product": "a100", "host": f"a100-{n}"} for n in range(5000))
    rows = [Node(name=item["host"], labels=item, allocatable={"nvidia.com/gpu": 8}, ready=True) for item in labels]
    with lock_ledger() as txn:
        inventory.record(txn, Node, rows)
    world.filter(world.pod("vision"))
    return Client(raise_request_exception=False)


@pytest.mark.parametrize("name", PODS)
def test_filter(scheduler, name):
    send(f"filter: {name}", scheduler, "/scheduler/filter", f'{{"Pod":{PODS[name](15e6)},"NodeNames":[{NAMES}]}}')


@pytest.mark.parametrize("verb", ["mutate", "validate"])
@pytest.mark.parametrize("name", PODS)
def test_webhook(scheduler, settings, verb, name):
    settings.ROOT_URLCONF, settings.GATE = "scheduler_api.webhooks", True
    body = f'{{"request":{{"uid":"r","namespace":"vision","object":{PODS[name](8e6)}}}}}'
    send(f"{verb}: {name}", scheduler, f"/webhooks/{verb}", body)


@pytest.mark.parametrize("node", ["", "a100-1"])
@pytest.mark.parametrize("count", [1000, 110_000])
def test_watcher(scheduler, count, node):
    """A pod is stored as protobuf, in which 1.5 MiB hold about 110,000 claims."""
    text = pod(f'"nodeName":"{node}","resourceClaims":[' + times('{"resourceClaimName":"c@"}', count) + "]")
    with measured(f"watcher: {count} claims on {node or 'no node'}", len(text)) as outcome:
        with lock_ledger() as book:
            pods.record(book, [msgspec.json.decode(text, type=PodObject).facts()])
        outcome.append("stored")


BODY = 127 * MIB
FILTER, PREEMPT, PREDICATE, ENQUEUE = (
    "scheduler/filter",
    "scheduler/preempt",
    "volcano/predicate",
    "volcano/jobEnqueueable",
)


def call(text):
    return f'{{"Pod":{pod()},{text}}}'


def nodes(text):
    return call(f'"Nodes":{{"items":[{text}]}}')


def job(text):
    return f'{{"job":{{"Namespace":"vision",{text}}}}}'


CALLS = {
    "names": (FILTER, lambda: call('"NodeNames":[' + fill('""', 15 * MIB) + "]")),
    "most names": (FILTER, lambda: call('"NodeNames":[' + times(f'"{"n" * 240}@"', 20_000) + "]")),
    "nodes": (FILTER, lambda: nodes(fill('{"metadata":{"name":"a"}}', BODY))),
    "5,000 nodes": (FILTER, lambda: nodes(times(f'{{"metadata":{{"name":"a100-1@"}},"x":"{"x" * 26000}"}}', 5000))),
    "dense nodes": (
        FILTER,
        lambda: nodes(times(f'{{"metadata":{{"name":"a100-@"}},"x":[{"10000.5," * 820}0]}}', 20_000)),
    ),
    "long name": (FILTER, lambda: nodes('{"metadata":{"name":"' + "x" * BODY + '\U0001f600"}}')),
    "keys": (FILTER, lambda: call(fill('"k":0', BODY))),
    "victims": (PREEMPT, lambda: call('"NodeNameToVictims":{"n":{"Pods":[' + fill('{"UID":"u"}', BODY) + "]}}")),
    "victims' nodes": (PREEMPT, lambda: call('"NodeNameToVictims":{' + times('"@":{}', 3_000_000) + "}")),
    "victims' long nodes": (
        PREEMPT,
        lambda: call('"NodeNameToVictims":{' + fill(f'"{"n" * 7000}\U0001f600@":{{}}', BODY) + "}"),
    ),
    "most victims": (
        PREEMPT,
        lambda: call('"NodeNameToVictims":{' + times('"a100-@":{"Pods":[{"UID":"u@"}]}', 20_000) + "}"),
    ),
    "dense task": (
        PREDICATE,
        lambda: f'{{"task":{{"Pod":{pod()},"x":[{fill("0", BODY)}]}},"node":{{"Name":"a100-1"}}}}',
    ),
    "tasks": (ENQUEUE, lambda: job('"Tasks":{' + times('"@":0', 3_000_000) + "}")),
    "dense tasks": (ENQUEUE, lambda: job('"Tasks":{' + times(f'"@":[{"10000.5," * 80}0]', 200_000) + "}")),
    "minimum": (ENQUEUE, lambda: job('"PodGroup":{"Spec":{"MinResources":{' + fill('"a/@":"1"', 15e6) + "}}}")),
}


@pytest.mark.parametrize("name", CALLS)
def test_call(scheduler, name):
    path, body = CALLS[name]
    send(f"{path}: {name}", scheduler, f"/{path}", body())


HEADER = "team,submit_time,duration,gpus"
TRACES = {
    "commas": lambda: "," * 60 * MIB,
    "commas under a header": lambda: f"{HEADER}\n" + "," * 60 * MIB,
    "rows of commas": lambda: f"{HEADER}\n" + times("," * 19, 1_000_000, "\n"),
    "newlines": lambda: HEADER + "\n" * 60 * MIB,
    "titles": lambda: times(".;|\t," * 260, 200, "\n"),
    "no GPUs": lambda: f"{HEADER}\n" + times("a,@,1,0" + "," * 16, 1_000_000, "\n"),
    "500,000 jobs": lambda: f"{HEADER}\n" + times("vision,1@,@,8", 500_000, "\n"),
    "500,000 wide jobs": lambda: (
        f"{HEADER},nodes,priority,a,b,c\n"
        + times(f"vision,2030-01-01 10:00:00.@,@.5,8,1,@,{'x' * 30},{'y' * 20},z@", 500_000, "\n")
    ),
    "500,000 odd jobs": lambda: (
        f"{HEADER},priority\n"
        + times("vision,\u200b2030/01/01 10:00:00.@ utc,\u200b@.5,8,\u200b@.0" + ", " * 25, 500_000, "\n")
    ),
}


@pytest.mark.parametrize("name", TRACES)
def test_upload_of_trace(cast, name):
    browser, data = cast.browser("admin"), TRACES[name]().encode()
    browser.get("/what-if/")
    form = {"proposal": POLICY, "source": "trace", "nodes": "2x8", "trace": SimpleUploadedFile("t.csv", data)}
    with measured(f"upload of trace: {name}", len(data)) as outcome:
        outcome.append(browser.post("/what-if/", form).status_code)


@pytest.mark.parametrize("name", TRACES)
def test_reading_of_trace(name):
    """The first step of a replay, in the worker."""
    data, shapes = TRACES[name]().encode(), trace.read_nodes(["2x8"])
    with measured(f"trace: {name}", len(data)) as outcome:
        try:
            outcome.append(len(trace.read("t.csv", data, shapes, Snapshot(PolicyIndex(Policy()), (), {})).jobs))
        except SimulationError as error:
            outcome.append(error)


POLICY = "apiVersion: gpuquota.io/v1\nkind: Policy\n"
TABLE = "team,model,limit,namespaces,parent\n"
FILE = 8 * MIB - 1000


def teams(count, keys):
    return POLICY + "teams:\n" + times(f"- {{name: t@, {keys}}}", count, "\n")


def objects(version, kind, count, spec):
    return times(
        f"{{apiVersion: {version}, kind: {kind}, metadata: {{name: o@, namespace: n@}}, {spec}}}\n", count, "---\n"
    )


def queues(count, flavors, more=""):
    listed = times("{name: f@, resources: [{name: nvidia.com/gpu, nominalQuota: 1}]}", flavors)
    return objects(
        "kueue.x-k8s.io/v1beta1", "ClusterQueue", count, f"spec: {{{more}resourceGroups: [{{flavors: [{listed}]}}]}}"
    )


def edited(part, old, new):
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook())) as source, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            text = source.read(name).decode()
            assert part not in name or old in text
            target.writestr(name, text.replace(old, new + old, 1) if part in name else text)
    return copy.getvalue()


QUOTAS = times("{model: m@, guaranteed: 4, limit: 8}", 8)
FEWER_QUOTAS = times("{model: m@, guaranteed: 4, limit: 8}", 4)
REAL_TEAM = f"namespaces: [a@, b@, c@, d@], quotas: [{QUOTAS}], members: [{times('{user: u@, role: viewer}', 20)}]"
APPLY, IMPORT = "policy/apply/?dry_run=true", "policy/import/?format="
FIT, TEMPLATE = "fit/?team=vision", f"{{spec: {{containers: [{GPU}]}}}}"
DOCUMENTS = {
    "JSON lists": ("teams/", lambda: '{"name":"a","namespaces":[' + fill("[]", MIB - 99) + "]}"),
    "JSON members": ("teams/", lambda: '{"name":"a","members":[' + fill('{"x":0}', MIB - 99) + "]}"),
    "JSON selector": ("teams/", lambda: '{"name":"a","namespaceSelector":{' + fill('"-@":0', MIB - 99) + "}}"),
    "manifest": ("fit/?team=vision", lambda: '{"kind":"Pod","spec":{"containers":[' + fill("{}", 199_000) + "]}}"),
    "manifest aliases": (
        "fit/?team=vision",
        lambda: (
            "{kind: Pod, a: &a {resources: {limits: {"
            + times("a/@: @k", 1000)
            + "}}}, spec: {containers: ["
            + times("*a", 98)
            + "]}}"
        ),
    ),
    "manifest of most pods": (FIT, lambda: f"{{kind: Job, spec: {{parallelism: 10000, template: {TEMPLATE}}}}}"),
    "manifest of most gangs": (
        FIT,
        lambda: (
            "{kind: LeaderWorkerSet, spec: {replicas: 5000, "
            f"leaderWorkerTemplate: {{size: 2, workerTemplate: {TEMPLATE}}}}}}}"
        ),
    ),
    "manifest of most templates": (
        FIT,
        lambda: (
            "{kind: X, spec: [" + times(f"{{replicas: 10, nodeSelector: {{a: v@}}, containers: [{GPU}]}}", 1000) + "]}"
        ),
    ),
    "manifest of most objects": (
        FIT,
        lambda: objects("apps/v1", "Deployment", 500, f"spec: {{replicas: 20, template: {TEMPLATE}}}"),
    ),
    "manifest references": (
        FIT,
        lambda: (
            objects("serving.kserve.io/v1", "InferenceService", 499, "spec: {predictor: {model: {runtime: r}}}")
            + "---\n{kind: ServingRuntime, metadata: {name: r}, spec: {containers: ["
            + limits(times("a/@: @k", 8000))
            + "]}}"
        ),
    ),
    "values": (APPLY, lambda: POLICY + "teams: [" + fill("a", FILE) + "]"),
    "deep values": (
        APPLY,
        lambda: POLICY + "teams: " + "[" * 29 + times("[" + times("&a@ a", 49_000) + "]", 3) + "]" * 29,
    ),
    "documents": (APPLY, lambda: fill("---", FILE, "\n")),
    "bad line": (APPLY, lambda: "\n" * FILE + "]"),
    "keys": (APPLY, lambda: POLICY + times("k@: a", 499_000, "\n")),
    "unknown keys": (APPLY, lambda: teams(5000, times("namespace@: a", 20))),
    "bad members": (APPLY, lambda: teams(39, "members: [" + times("{}", 1000) + "]")),
    "bad selector": (APPLY, lambda: teams(3, "namespaceSelector: {" + times("_@: _", 49_000) + "}")),
    "blanks": (APPLY, lambda: teams(39, "quotas: [" + times("{model: m@, limit: }", 1000) + "]")),
    "5,000 teams": (
        APPLY,
        lambda: teams(4990, "namespaces: [n@], quotas: [{model: a100, limit: 8}], members: [{user: u@}]"),
    ),
    "1,000 real teams": (APPLY, lambda: teams(1000, REAL_TEAM)),
    "4,000 full teams": (
        APPLY + "&managed_by=git",
        lambda: teams(
            3990,
            f"costCenter: c@, namespaces: [n@], quotas: [{FEWER_QUOTAS}], members: [{{user: a}}, {{user: b}}]",
        ),
    ),
    "too many quotas": (APPLY, lambda: teams(160, "quotas: [" + times("{model: m@, limit: @}", 1000) + "]")),
    "selectors": (
        APPLY,
        lambda: teams(3, "namespaceSelector: {t: t@," + ",".join(f"k{n}: v" for n in range(49_000)) + "}"),
    ),
    "budgets": (APPLY, lambda: teams(1000, "budgets: [" + ",".join(f"{{cost: @.{n}}}" for n in range(18)) + "]")),
    "prices": (
        APPLY,
        lambda: (
            POLICY
            + "pools:\n"
            + times(
                "- {name: p@, nodeSelector: {a: b}, prices: [" + times("{model: m@, pricePerHour: 1.@}", 1000) + "]}",
                40,
                "\n",
            )
        ),
    ),
    "quotas": (APPLY, lambda: teams(39, "quotas: [" + times("{model: m@, limit: @}", 1000) + "]")),
    "members": (APPLY, lambda: teams(39, "members: [" + times("{user: u@}", 1000) + "]")),
    "patterns": (APPLY, lambda: teams(149, "namespaces: [" + ",".join(f"n@-{n}*" for n in range(1000)) + "]")),
    "CSV commas": (IMPORT + "table", lambda: TABLE + "," * FILE),
    "CSV wide row": (IMPORT + "table", lambda: TABLE + fill("ab", FILE)),
    "CSV newlines": (IMPORT + "table", lambda: TABLE + "\n" * FILE),
    "CSV spaces": (IMPORT + "table", lambda: TABLE + '"' + " " * FILE + "x"),
    "CSV cells": (IMPORT + "table", lambda: TABLE + times("t@,m,1,,," + times("x", 35), 5000, "\n")),
    "CSV headers": (IMPORT + "table", lambda: times("team,model,limit," + times("heading@", 22), 7900, "\n")),
    "CSV rows": (IMPORT + "table", lambda: TABLE + times("\n".join(f"t@,m{n},@,n@," for n in range(4)), 4999, "\n")),
    "CSV rows with a preview": (
        "policy/import/?preview=true&format=table",
        lambda: DOCUMENTS["CSV rows"][1](),
    ),
    "CSV namespaces": (
        IMPORT + "table",
        lambda: TABLE + times("t@,m,1," + " ".join(f"n@-{n}" for n in range(750)), 1000, "\n"),
    ),
    "CSV repeated namespaces": (IMPORT + "table", lambda: TABLE + times("t,,," + times("n@", 1000, " "), 1600, "\n")),
    "CSV long names": (IMPORT + "table", lambda: TABLE + times("t@" + " a" * 60_000 + ",m,1,,", 60, "\n")),
    "XLSX cells": (
        IMPORT + "table",
        lambda: edited("sheet1", "</sheetData>", times("<row>" + "<c/>" * 250 + "</row>", 1950, "")),
    ),
    "XLSX rows": (IMPORT + "table", lambda: edited("sheet1", "</sheetData>", '<row ht="1"/>' * 490_000)),
    "XLSX strings": (IMPORT + "table", lambda: edited("sharedStrings", "</sst>", "<si/>" * 490_000)),
    "XLSX styles": (IMPORT + "table", lambda: edited("styles", "</cellXfs>", "<xf/>" * 490_000)),
    "XLSX fonts": (IMPORT + "table", lambda: edited("styles", "</fonts>", "<font/>" * 490_000)),
    "XLSX merges": (
        IMPORT + "table",
        lambda: edited("sheet1", "<pageMargins", "<mergeCells>" + '<mergeCell ref="Z99"/>' * 49_000 + "</mergeCells>"),
    ),
    "XLSX real": (
        IMPORT + "table",
        lambda: workbook(
            rows=[TABLE.strip().split(","), *([f"t{n // 4}", f"m{n % 4}", 8, f"n{n // 4}"] for n in range(19_996))]
        ),
    ),
    "objects": (IMPORT + "resourcequota", lambda: "[" + times("a", 499_000) + "]"),
    "ResourceQuotas": (
        IMPORT + "resourcequota",
        lambda: objects("v1", "ResourceQuota", 5000, "spec: {hard: {requests.nvidia.com/gpu: 1}}"),
    ),
    "too many ResourceQuotas": (
        IMPORT + "resourcequota",
        lambda: objects("v1", "ResourceQuota", 20_000, "spec: {hard: {requests.nvidia.com/gpu: 1}}"),
    ),
    "ResourceQuota keys": (
        IMPORT + "resourcequota",
        lambda: objects("v1", "ResourceQuota", 3, "spec: {hard: {" + times("a/@: 1", 49_000) + "}}"),
    ),
    "ElasticQuotas": (
        IMPORT + "elasticquota",
        lambda: objects("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", 4999, "spec: {min: {nvidia.com/gpu: 1}}"),
    ),
    "Volcano Queues": (
        IMPORT + "volcano",
        lambda: objects("scheduling.volcano.sh/v1beta1", "Queue", 5000, "spec: {capability: {nvidia.com/gpu: 1}}"),
    ),
    "1,000 real Kueue queues": (IMPORT + "kueue", lambda: queues(1000, 8, "cohort: c, ")),
    "most Kueue queues": (IMPORT + "kueue", lambda: queues(2000, 6, "cohort: c, ")),
    "Kueue queues": (IMPORT + "kueue", lambda: queues(4999, 14, "cohort: c, ")),
    "Kueue flavors": (
        IMPORT + "kueue",
        lambda: (
            queues(12, 1000)
            + "---\n"
            + objects("kueue.x-k8s.io/v1beta1", "ResourceFlavor", 1000, "spec: {nodeLabels: {a: v@}}").replace(
                "name: o", "name: f"
            )
        ),
    ),
    "gpu-admission": (IMPORT + "gpu-admission", lambda: times("n@: {quota: {m: 1}, pool: [p@]}", 700, "\n")),
    "gpu-admission pools": (
        IMPORT + "gpu-admission",
        lambda: times("n@: {quota: {m: 1}}", 700, "\n") + "\nx: {pool: [" + times("p@", 700) + "]}",
    ),
    "crane": (
        IMPORT + "crane",
        lambda: objects("v1", "ConfigMap", 80, 'data: {a: "[DynamicSchedulerPolicy,' + times("a", 49_000) + ']"}'),
    ),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_document(cast, name):
    path, body = DOCUMENTS[name]
    kind = "text/csv" if path.endswith("table") else "application/json"
    client = cast.api("admin")
    client.get("/api/v1/teams/")  # the first call imports the views
    send(f"{path}: {name}", client, f"/api/v1/{path}", body(), kind)
