"""The trace benchmark's reader and audit, without a cluster."""

import pytest

from quotas.bench import scenario
from quotas.bench.audit import Audit, Entry, Ledger
from quotas.bench.trace import TraceError, TraceNode, TracePod, read_nodes, read_pods
from quotas.sandbox import manifests

POD_HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec"
NODES = "sn,cpu_milli,memory_mib,gpu,model\nplain,32000,1024,0,\nbig,64000,2048,8,T4\n"


def saved(tmp_path, content):
    path = tmp_path / "trace.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        NODES,
        NODES.replace(",", ";"),
        NODES.replace(",", "\t"),
        NODES.replace(",", " , "),
        NODES.replace("\n", "\r\n,,,,\r\n"),
        NODES.replace("sn,cpu_milli", "SN,CPU Milli"),
        NODES.replace(",8,", ",8.0,"),
        NODES.replace("32000", "3.2000E+04").replace("2048", "2.048e3"),
        "\ufeff" + NODES,
        "Nodes; by model, June\n\n" + NODES,
    ],
)
def test_nodes_are_read_however_they_were_saved(tmp_path, text):
    expected = [TraceNode("plain", 32000, 1024, 0, None), TraceNode("big", 64000, 2048, 8, "T4")]
    assert read_nodes(saved(tmp_path, text)) == expected


def test_a_share_of_a_card_is_kept_and_models_are_listed_once(tmp_path):
    pods = read_pods(saved(tmp_path, f"{POD_HEADER}\na,100,64,1,460,T4|G2|T4\nb,200,0,0,0,\n"))
    assert pods == [TracePod("a", 100, 64, 1, ("G2", "T4"), 460), TracePod("b", 200, 0, 0, ())]


@pytest.mark.parametrize(("cells", "cores"), [("1,460", 46), ("1,461", 47), ("1,1", 1), ("1,", 100), ("8,1000", 800)])
def test_thousandths_are_rounded_up_to_cores(tmp_path, cells, cores):
    assert read_pods(saved(tmp_path, f"{POD_HEADER}\na,1,1,{cells},\n"))[0].cores == cores


@pytest.mark.parametrize("cells", ["1,0", "1,1001", "1,0.46", "2,500"])
def test_an_impossible_share_is_refused(tmp_path, cells):
    with pytest.raises(TraceError, match="line 2: gpu_milli is"):
        read_pods(saved(tmp_path, f"{POD_HEADER}\na,1,1,{cells},\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NODES.replace(",8,", ",-8,"), "line 3: gpu is '-8'"),
        (NODES.replace("32000", "32.000"), "line 2: cpu_milli is '32.000'"),
        (NODES.replace("32000", "3.25e1"), "line 2: cpu_milli is '3.25e1'"),
        (NODES.replace("32000", "1e999999"), "line 2: cpu_milli is '1e999999'"),
        (NODES.replace("32000", "32,000"), "line 2: 6 values under a header of 5"),
        (NODES.replace("T4", ""), "line 3: model is ''"),
        (NODES.replace("big", "Big One"), "line 3: sn is 'Big One'"),
        (NODES.replace("big", "plain"), "line 3: 'plain' is listed twice"),
        (NODES.replace("memory_mib", "memory"), r"missing: memory_mib\)"),
        (NODES.splitlines()[0], "no rows"),
        ("", "no header"),
        (NODES.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_input_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(TraceError, match=f"trace.csv.*{message}"):
        read_nodes(saved(tmp_path, content))


POLICY = {
    "models": [{"name": "t4", "products": ["T4"]}, {"name": "g2", "products": ["G2"]}],
    "teams": [
        {"name": "lab", "quotas": [{"model": "any", "limit": 4}]},
        {"name": "red", "parent": "lab", "namespaces": ["red"], "quotas": [{"model": "t4", "limit": 2}]},
        {"name": "blue", "parent": "lab", "namespaces": ["blue"], "quotas": [{"model": "any", "limit": 4}]},
    ],
}


def pod(name, team, gpus, node=None, **options):
    manifest = manifests.pod(name, team, gpus, node_name=node, **options)
    manifest["metadata"]["uid"] = name
    return manifest


def check(pods, states=None, charges=(), reservations=()):
    nodes = [manifests.node(name, 8, name.upper(), cpu="4", memory="8Gi") for name in ("t4", "g2")]
    return Audit(POLICY, nodes, pods).check(Ledger(states or {}, list(charges), list(reservations), {}))


def test_a_sound_placement_passes():
    pods = [pod("a", "red", 2, "t4"), pod("b", "red", 1), pod("c", "blue", 0, "g2")]
    findings = check(pods, {"a": "running", "b": "waiting"}, [Entry("a", "red", "t4", 2.0)])
    assert findings.passed
    assert findings.waiting == {"for quota": 1}


@pytest.mark.parametrize(
    ("pods", "fault"),
    [
        ([pod("a", "red", 3, "t4")], "red uses 3 of t4, over its limit of 2"),
        ([pod("a", "red", 2, "t4"), pod("b", "blue", 3, "g2")], "lab uses 5 of any, over its limit of 4"),
        ([pod("a", "red", 1, "g2")], "red uses g2, for which it has no quota"),
    ],
)
def test_an_overshoot_is_found(pods, fault):
    assert check(pods).over_limit == [fault]


CHARGE = Entry("a", "red", "t4", 1)


@pytest.mark.parametrize(
    ("states", "charges", "fault"),
    [
        ({"a": "held"}, [CHARGE], "red/a is running, but held in the ledger"),
        ({"a": "running", "ghost": "held"}, [CHARGE], "ghost is no GPU pod, but held in the ledger"),
        ({"a": "running"}, [], "red/a lacks a charge of 1 t4 to red"),
        ({"a": "running"}, [CHARGE, CHARGE], "red/a has a stray charge of 1 t4 to red"),
        ({"a": "running"}, [Entry("a", "red", "t4", 0.9)], "red/a has a stray charge of 0.9 t4 to red"),
    ],
)
def test_a_wrong_ledger_is_found(states, charges, fault):
    findings = check([pod("a", "red", 1, "t4")], states, charges)
    assert fault in findings.disagreements
    assert not findings.passed


@pytest.mark.parametrize(
    ("waiter", "kept_for", "cause"),
    [
        (pod("w", "red", 1, cpu="1500m"), None, "for no reason"),
        (pod("w", "red", 0), None, "for no reason"),
        (pod("w", "red", 1), "w", "for no reason"),
        (pod("w", "red", 1), "another", "behind a reservation"),
        (pod("w", "red", 1, products=["G2"]), None, "for quota"),
        (pod("w", "red", 1, cpu="1501m"), None, "for quota"),
        (pod("w", "blue", 3), None, "for quota"),
        (pod("w", "blue", 1, products=["T4"], cpu="2"), None, "for a node"),
        (pod("w", "blue", 1, memory="8193Mi"), None, "for a node"),
    ],
)
def test_only_a_pod_that_fits_is_left_behind(waiter, kept_for, cause):
    reservations = [Entry(kept_for, "blue", "any", 2)] if kept_for else []
    findings = check([pod("a", "blue", 2, "t4", cpu="2500m"), waiter], reservations=reservations)
    assert findings.waiting == {cause: 1}
    assert bool(findings.left_behind) == (cause == "for no reason")


def check_shares(bound, waiting=(), team="blue", gpus=2):
    """`bound` has each pod's cores and its cards in the ledger, `waiting` only cores. There is one node."""
    pods, ledger = [], Ledger({}, [], [], {})
    for number, (cores, cards) in enumerate([*bound, *((cores, None) for cores in waiting)]):
        name = f"p{number}"
        pods.append(scenario.pod_object(TracePod(name, 1, 1, -(-cores // 100), (), 10 * min(cores, 100)), team, True))
        pods[-1]["metadata"]["uid"] = name
        ledger.states[name] = "waiting" if cards is None else "running"
        if cards is not None:
            pods[-1]["spec"]["nodeName"] = "t4"
            ledger.charges.append(Entry(name, team, "t4", cores / 100))
            ledger.cards[name] = cards
    return Audit(POLICY, [scenario.node_object(TraceNode("t4", 64, 64, gpus, "T4"), True)], pods).check(ledger)


ONE_ON_EACH_CARD = [(60, [(0, 60, 60)]), (60, [(1, 60, 60)])]


def test_an_overfilled_card_is_found_on_a_node_with_room():
    assert check_shares(ONE_ON_EACH_CARD).passed
    findings = check_shares([(60, [(1, 60, 60)]), (41, [(1, 41, 41)])])
    assert findings.overfilled == ["card 1 of t4 has -1 cores and -1 units of memory left"]
    assert not findings.passed


@pytest.mark.parametrize(
    ("cores", "cards"),
    [
        (60, []),
        (60, [(0, 6, 60)]),
        (60, [(0, 60, 0)]),
        (60, [(2, 60, 60)]),
        (60, [(-1, 60, 60)]),
        (60, [(0, 30, 30), (1, 30, 30)]),
        (200, [(0, 100, 100)]),
    ],
)
def test_the_ledger_cannot_hide_a_pod_from_its_card(cores, cards):
    (fault,) = check_shares([(cores, cards)]).disagreements
    assert f"blue/p0 asks for {cores} cores on t4" in fault


@pytest.mark.parametrize(
    ("bound", "cores", "cause"),
    [
        (ONE_ON_EACH_CARD, 40, "for no reason"),
        (ONE_ON_EACH_CARD, 41, "for a card"),
        (ONE_ON_EACH_CARD, 81, "for a node"),
        ([(10, [(0, 10, 10)]), (10, [(1, 10, 10)])], 100, "for a card"),
        ([(10, [(0, 10, 10)]), (10, [(0, 10, 10)])], 100, "for no reason"),
    ],
)
def test_waiting_is_judged_card_by_card(bound, cores, cause):
    assert check_shares(bound, [cores]).waiting == {cause: 1}


def test_shares_count_against_a_limit_as_fractions():
    bound = [(60, [(card, 60, 60)]) for card in range(3)]
    assert check_shares(bound, [20, 21], "red", 4).waiting == {"for no reason": 1, "for quota": 1}
    over = check_shares([*bound, (21, [(0, 21, 21)])], [], "red", 4).over_limit
    assert over == ["red uses 2.01 of t4, over its limit of 2"]
