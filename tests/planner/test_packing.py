"""The packing score, and the simulation that measures it."""

from collections import Counter
from random import Random

import pytest
from click.testing import CliRunner

from portal.commands.bench import command
from quotas.bench.packing import arrivals, simulate
from quotas.bench.trace import TraceError, TraceNode, TracePod
from quotas.planner import cards
from quotas.planner.amounts import GPU
from quotas.planner.demand import Share
from quotas.planner.packing import NO_ROOM, Ask, Vacancy, grades, rate


def ask(*gpus, cpu=0, memory=0):
    return Ask(tuple(round(amount * GPU) for amount in gpus), cpu * 1000, memory * 1024)


def vacancy(*gpus, cpu=0, memory=0):
    return Vacancy(*ask(*sorted(gpus), cpu=cpu, memory=memory))


def whole(free, of=8, **size):
    return vacancy(*[1] * free, *[0] * (of - free), **size)


def best(wanted, vacancies, usual=None, placement="pack"):
    ratings = rate(placement, wanted, vacancies, usual or {})
    (winner,) = [vacancy for vacancy, rating in ratings.items() if rating == max(ratings.values())]
    return winner


@pytest.mark.parametrize("usual", [{}, {ask(1): 50}, {ask(0.3): 20, ask(0.7): 20, ask(1): 5}])
@pytest.mark.parametrize(
    ("wanted", "better", "worse"),
    [
        (ask(1), whole(7), whole(8)),
        (ask(1), whole(1), whole(4)),
        (ask(1), whole(2, of=2), whole(8)),
        (ask(1, 1), whole(2, of=2), whole(4, of=4)),
        (ask(0.3), vacancy(0.4, 0), vacancy(1, 0)),
        (ask(0.3), vacancy(0.3, 1), vacancy(0.8, 1)),
        (ask(0.3), whole(3), whole(8)),
    ],
)
def test_packing_keeps_cards_and_nodes_whole_before_any_large_job_is_seen(usual, wanted, better, worse):
    assert best(wanted, [worse, better], usual) == better


def test_spreading_takes_the_emptiest_node():
    assert best(ask(1), [whole(1), whole(8), whole(7)], placement="spread") == whole(8)


def test_a_share_leaves_the_rest_that_other_pods_can_use():
    tight, loose = vacancy(0.5), vacancy(0.7)
    assert best(ask(0.2), [tight, loose]) == tight
    assert best(ask(0.2), [tight, loose], {ask(0.5): 40}) == loose


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_hungry_pods_go_to_rich_nodes_and_frugal_ones_to_poor(resource):
    plenty, usual = {"cpu": 500, "memory": 500}, {ask(1, cpu=10, memory=10): 30}
    rich, poor = whole(3, **plenty | {resource: 90}), whole(3, **plenty | {resource: 24})
    assert best(ask(1, **{resource: 20}), [rich, poor], usual) == rich
    assert best(ask(1, **{resource: 1}), [rich, poor], usual) == poor


@pytest.mark.parametrize(("empty_nodes", "opens"), [(1, False), (3, False), (200, True)])
def test_the_last_empty_nodes_are_kept_even_at_the_cost_of_stranding_a_card(empty_nodes, opens):
    empty, tight = whole(8, cpu=200, memory=999), whole(2, cpu=20, memory=999)
    nodes, usual = [tight, *[empty] * empty_nodes], {ask(1, cpu=10): 30}
    assert best(ask(1, cpu=20), nodes, usual) == best(ask(1, cpu=20), Counter(nodes), usual)
    assert best(ask(1, cpu=20), nodes, usual) == (empty if opens else tight)


@pytest.mark.parametrize("placement", ["pack", "spread"])
def test_a_node_without_room_is_rated_lowest(placement):
    fitting = [vacancy(0.6, 0.6, cpu=4, memory=4), vacancy(1, 1)]
    unfit = [
        vacancy(),
        vacancy(0.5, 1),
        vacancy(1, 1, cpu=3, memory=4),
        vacancy(1, 1, cpu=4, memory=3),
        vacancy(1, 1, cpu=0, memory=4),
    ]
    ratings = rate(placement, ask(0.6, 0.6, cpu=4, memory=4), fitting + unfit, {ask(1, cpu=9, memory=9): 1})
    assert [vacancy for vacancy, grade in grades(ratings).items() if grade] == fitting
    assert max(ratings[vacancy] for vacancy in unfit) < min(ratings[vacancy] for vacancy in fitting)


def test_room_is_judged_as_the_filter_judges_it():
    random = Random(1)
    for _ in range(500):
        free = [random.choice([0, 100, random.randint(1, 99)]) for _ in range(random.randint(1, 4))]
        wanted = [random.choice([100, random.randint(1, 60)]) for _ in range(random.randint(1, 3))]
        node = vacancy(*(cores / 100 for cores in free))
        rating = rate("pack", ask(*(cores / 100 for cores in wanted)), [node], {})[node]
        fits = cards.fit(tuple(Share(cores, 0) for cores in free), [Share(cores, 0) for cores in wanted])
        assert (rating > NO_ROOM) == bool(fits)


@pytest.mark.parametrize("odd", [Ask((), 0, 0), Ask((1,), 10**30, 1), Ask((GPU - 1,), 0, 10**30)])
@pytest.mark.parametrize("count", [0, 1, 10**9])
def test_an_odd_pod_in_the_cluster_does_not_upset_the_score(odd, count):
    nodes = [whole(8, cpu=64, memory=64), whole(1, cpu=64, memory=64), vacancy(0.999999, 0.000001)]
    assert best(ask(1, cpu=1, memory=1), nodes, {odd: count}) == nodes[1]


@pytest.mark.parametrize("count", [1, 2, 10, 1000])
def test_the_best_stands_alone_on_a_scale_of_ten(count):
    ratings = {vacancy(1, cpu=number): number * 1e-9 - 5 for number in range(count)}
    *others, top = points = [round(10 * grade) for grade in grades(ratings).values()]
    assert points == sorted(points)
    assert top == 10
    assert set(others) <= set(range(10))


def test_no_nodes_get_no_grades():
    assert grades(rate("pack", ask(1), [], {})) == {}


NODES = [
    *(TraceNode(f"large-{number}", 96_000, 400_000, 8, "G2") for number in range(16)),
    *(TraceNode(f"small-{number}", 104_000, 500_000, 2, "T4") for number in range(12)),
]
PODS = [
    TracePod("pod", cpu * 1000, cpu * 4000, gpus, (), milli)
    for number, cpu, gpus, milli in [
        (30, 11, 1, 1000),
        (10, 3, 1, 1000),
        (8, 22, 1, 1000),
        (14, 8, 1, 470),
        (10, 4, 1, 320),
        (8, 8, 1, 650),
        (2, 64, 8, 1000),
        (6, 12, 0, 1000),
    ]
    for _ in range(number)
]


@pytest.mark.parametrize("pods", [PODS, PODS * 5])
def test_arrivals_ask_for_130_percent_and_depend_only_on_the_seed(pods):
    shuffled = arrivals(NODES, pods, 1)
    assert 0 <= 1.3 * 152_000 - sum(pod.thousandths for pod in shuffled) < 8000
    assert shuffled == arrivals(NODES, pods, 1) != arrivals(NODES, pods, 2)


def test_every_pod_arrives_before_any_copy():
    assert Counter(arrivals(NODES, PODS, 1)[: len(PODS)]) == Counter(PODS)


@pytest.mark.parametrize(
    ("nodes", "pods", "message"),
    [
        ([TraceNode("plain", 1, 1, 0, None)], PODS, "No node has a GPU"),
        (NODES, PODS[-1:], "No pod asks for a GPU"),
        ([TraceNode("vast", 1, 1, 10**11, "T4")], PODS, "over 1,000,000"),
    ],
)
def test_a_trace_that_cannot_be_packed_is_refused(nodes, pods, message):
    with pytest.raises(TraceError, match=message):
        arrivals(nodes, pods, 0)


@pytest.mark.parametrize("placement", ["random", "spread", "pack"])
@pytest.mark.parametrize(
    ("pods", "allocated"),
    [
        ([TracePod("share", 1, 1, 1, (), 600)] * 3, 0.6),
        ([TracePod("hungry", 6, 1, 1, ())] * 2, 0.5),
        ([TracePod("plain", 1, 9, 0, ()), TracePod("a", 1, 1, 1, ()), TracePod("b", 1, 1, 1, ())], 0.5),
        ([TracePod("picky", 1, 1, 1, ("G2",)), TracePod("share", 1, 1, 1, ("T4",), 200)], 0.1),
    ],
)
def test_the_simulation_overfills_nothing(placement, pods, allocated):
    assert simulate(placement, [TraceNode("node", 10, 10, 2, "T4")], pods, 0).allocated == allocated


def test_packing_allocates_more_than_chance_and_places_the_large_pods():
    random, pack = (
        [simulate(placement, NODES, arrivals(NODES, PODS, seed), seed) for seed in range(5)]
        for placement in ("random", "pack")
    )
    assert sum(result.allocated for result in pack) > sum(result.allocated for result in random) + 5 * 0.03
    assert sum(result.large_pods_placed for result in pack) > 0.8 * sum(result.large_pods for result in pack)


def test_the_command_reports_each_placement(tmp_path):
    nodes, pods = tmp_path / "nodes.csv", tmp_path / "pods.csv"
    nodes.write_text("sn,cpu_milli,memory_mib,gpu,model\nnode,64000,64000,4,T4\n")
    pods.write_text("name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\npod,1,1,1,700,\n")
    result = CliRunner().invoke(command, ["packing", "--nodes", str(nodes), "--pods", str(pods), "--seeds", "2"])
    assert result.exit_code == 0, result.output
    rows = [line.split()[:2] for line in result.output.splitlines() if "70.00%" in line]
    assert rows == [["random", "70.00%"], ["spread", "70.00%"], ["pack", "70.00%"]]
