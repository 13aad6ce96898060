import random

from quotas.planner.selectors import LabelIndex, terms_allow

OPERATORS = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Unknown"]
VALUES = ["", "a", "1", "01", "2", "-3", "1_0"]


def test_the_index_allows_the_nodes_that_are_allowed_one_by_one():
    chance = random.Random(1)
    nodes = [{key: chance.choice(VALUES) for key in "xy" if chance.random() < 0.8} for _ in range(40)]
    index = LabelIndex("xy", [[node.get(key) for key in "xy"] for node in nodes])

    def requirement():
        return [chance.choice("xyz"), chance.choice(OPERATORS), chance.sample(VALUES, chance.randrange(3))]

    for _ in range(1000):
        terms = [[requirement() for _ in range(chance.randrange(3))] for _ in range(chance.randrange(3))]
        assert index.allowed(terms) == [n for n, labels in enumerate(nodes) if terms_allow(terms, "", labels)]
