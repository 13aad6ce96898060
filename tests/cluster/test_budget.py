"""A budget under a real scheduler."""

from tests.cluster.harness import database, eventually


def test_a_spent_budget_holds_a_pod_back_until_it_is_raised(case, portal):
    def set_budget(gpu_hours):
        portal.apply({"teams": [case.team(a100=8) | {"budgets": [{"gpuHours": gpu_hours, "action": "block"}]}]})

    set_budget(0.001)  # four GPUs spend it in under a second
    case.add_nodes("a100-1")
    case.run("spender", gpus=4)
    eventually(lambda: blocked_teams(portal), [case.name])
    case.refused("held", f"team {case.name}: its monthly budget of 0.001 GPU-hours is spent until")
    set_budget(100)
    case.await_bound("spender", "held")
    assert case.woken() == {"held"}


def blocked_teams(portal):
    with database(portal) as connection:
        return [team for (team,) in connection.execute("SELECT team FROM quotas_budgetblock")]
