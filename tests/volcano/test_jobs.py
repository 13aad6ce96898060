import json

import pytest

from quotas.ledger import state
from tests.volcano.wire import answer, ask, job, vote
from tests.world import GPU, team

ABSTAIN, REJECT = 0, -1


@pytest.mark.parametrize(
    ("teams", "most"),
    [
        ([team("vision", a100=2)], 1),
        ([team("vision", a100=2, t4=3)], 4),
        ([team("vision", a100=2, t4=3, any=3)], 2),
        ([team("vision", a100=2, h100=8)], 1),
        ([team("lab", a100=3), team("vision", "lab", any=8)], 2),
        ([team("lab"), team("vision", "lab", any=8)], 7),
    ],
)
def test_a_job_may_spread_over_the_room_of_all_models_and_no_more(world, teams, most):
    world.start(*teams)
    world.running("vision")
    revision = state.read_ledger().revision
    assert [vote("vision", most), vote("vision", most + 1)] == [ABSTAIN, REJECT]
    assert state.read_ledger().revision == revision


def test_a_pool_kept_for_others_gives_no_room(world):
    pool = {"name": "live", "nodeSelector": {"nvidia.com/gpu.product": "t4"}, "teams": []}
    world.start(team("vision", a100=2, t4=3), pools=[pool])
    assert [vote("vision", 2), vote("vision", 3)] == [ABSTAIN, REJECT]


def test_a_jobs_own_holds_and_turns_do_not_count_against_it(world):
    world.start(team("vision", a100=2))
    other, held, waiting = world.running("vision"), world.pod("vision"), world.pod("vision")
    assert (ask(held, "a100-1"), ask(waiting, "a100-1")) == (["a100-1"], [])
    assert vote("vision", 2, [held, waiting]) == REJECT
    world.end(other)
    assert [vote("vision", 2, [held, waiting]), vote("vision", 1)] == [ABSTAIN, REJECT]


@pytest.mark.parametrize("spelling", [str, str.lower])
@pytest.mark.parametrize("names", [[GPU], [f"requests.{GPU}"], [GPU, f"requests.{GPU}", f"limits.{GPU}"]])
def test_the_minimum_is_read_however_it_is_spelt(world, spelling, names):
    world.start(team("vision", a100=2))
    bodies = [spelling(json.dumps(job("vision", dict.fromkeys(names, gpus)))).encode() for gpus in ("2", "3")]
    assert [answer("jobEnqueueable", body) for body in bodies] == [{"status": ABSTAIN}, {"status": REJECT}]


@pytest.mark.parametrize("minimum", [None, {"cpu": "4", "count/pods": "2"}])
def test_a_job_with_no_gpus_needs_no_database(minimum):
    assert vote("vision", minimum) == ABSTAIN


def test_a_resource_that_no_node_has_is_left_to_volcano(world):
    world.start(team("vision", a100=2))
    assert vote("vision", {"amd.com/gpu": "8", "example.com/nic": "1"}) == ABSTAIN


def test_namespaces_without_a_team_and_teams_without_rows(world):
    world.start(team("vision"))
    assert [vote("vision", 1), vote("web", 64)] == [REJECT, ABSTAIN]
    world.apply(settings={"unassignedNamespaces": "deny"})
    assert vote("web", 1) == REJECT


def test_jobs_wait_for_the_first_list_except_in_observe_mode(world):
    world.apply(teams=[team("vision", a100=2)])
    world.add_nodes("a100-1")
    assert vote("vision", 1) == REJECT
    world.apply(settings={"mode": "observe"})
    assert vote("vision", 64) == ABSTAIN


@pytest.mark.parametrize("body", [{}, job("vision", {GPU: "many"}), job("a\0b", 1)])
def test_a_job_that_cannot_be_read_is_rejected(db, body, caplog):
    assert answer("jobEnqueueable", body)["status"] == REJECT
    assert "Rejected a Volcano job" in caplog.text
