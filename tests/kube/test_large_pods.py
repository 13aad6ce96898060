"""Pods of the worst shapes that the API server would store."""

import tracemalloc

from quotas.kube.formats.objects import MAX_REQUIREMENTS, MAX_VALUES
from quotas.planner.selectors import terms_allow
from tests.kube.test_objects import affinity, container, pod, term
from tests.world import GPU


def test_containers_without_resources_cost_little_and_the_last_one_still_counts():
    containers = [{}] * 50_000 + [container(3)]
    tracemalloc.start()
    try:
        assert pod(containers=containers).requests == {GPU: 3}
        assert tracemalloc.get_traced_memory()[1] < 100 * len(containers)
    finally:
        tracemalloc.stop()


def test_a_term_for_each_of_many_nodes_is_kept_exactly_as_one_list():
    terms = [term("metadata.name", "In", f"n{n}", kind="matchFields") for n in range(5000)]
    node_terms = pod(affinity=affinity(*terms, *[{}] * 5000, term("zone", "In", "x"))).node_terms
    assert len(node_terms) == 2
    nodes = [("n0", {}), ("n4999", {}), ("n5000", {}), ("n5000", {"zone": "x"})]
    assert [terms_allow(node_terms, *node) for node in nodes] == [True, True, False, True]


def test_empty_terms_alone_match_no_node():
    assert not terms_allow(pod(affinity=affinity({}, {})).node_terms, "n", {})


def test_an_affinity_past_its_limits_is_left_out_and_the_selector_stays():
    def node_terms(*terms):
        return pod(nodeSelector={"zone": "x"}, affinity=affinity(*terms)).node_terms

    terms = [term(f"k{n}", "Exists") for n in range(MAX_REQUIREMENTS // 2)]
    values = [f"v{n}" for n in range(MAX_VALUES)]
    assert len(node_terms(*terms)) == len(terms)
    assert node_terms(term("k", "In", *values))[0][1] == ["k", "In", values]
    assert node_terms(*terms, terms[0]) == node_terms(term("k", "In", "v", *values)) == [[["zone", "In", ["x"]]]]


def test_a_long_selector_is_cut():
    (selector,) = pod(nodeSelector={f"k{n}": "v" for n in range(5000)}).node_terms
    assert len(selector) == MAX_REQUIREMENTS
