"""What the watcher does for a namespace costs the same with few teams and with many."""

import pytest

from quotas.bench.namespaces import TEAM_LABEL, team
from quotas.ledger import inventory, state
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.inventory import Namespace
from tests.counting import calls_in

FEW, MANY = 6, 150


@pytest.mark.parametrize(
    ("name", "owner"),
    [("team-0-{}", 0), ("team-1-{}", 1), ("team-2-{}", 2), ("team-2-main", 5)],
    ids=["by name", "by pattern", "by selector", "relabelled"],
)
def test_a_namespace_costs_the_same_with_many_teams(world, name, owner):
    def store(namespace):
        world.add_namespace(namespace, **{TEAM_LABEL: f"team-{owner}"})
        assert state.current_snapshot().team_of(namespace) == f"team-{owner}"

    world.start()
    costs = []
    for count in (FEW, MANY):
        world.apply(teams=[team(number, ["main", FEW, MANY]) for number in range(count)])
        rows = [Namespace(name=f"team-{n}-main", labels={TEAM_LABEL: f"team-{n}"}) for n in range(count)]
        with lock_ledger() as txn:
            inventory.record(txn, Namespace, rows)
        world.list_pods(*(world.pod(row.name, node="a100-1") for row in rows))
        costs.append(calls_in(store, name.format(count)))
        world.clock.advance(1)
        world.list_pods()
    assert costs[1] <= costs[0] * 1.1
