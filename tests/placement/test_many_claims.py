"""The watcher takes a pod however many claims it names."""

from quotas.ledger.models.workloads import Claim
from quotas.planner.devices import MAX_CLAIMS
from tests.placement import dra
from tests.placement.test_claims import see, user, world  # noqa: F401


def test_a_pod_pays_for_its_gpus_among_any_number_of_claims(world):  # noqa: F811
    see(dra.allocated(dra.claim("z-held", "vision"), "big", 0), dra.claim("z-asked", "vision"))
    see(dra.allocated(dra.claim("not-named", "vision"), "big", 1), dra.claim("a-nic", "vision", "nic"))
    pod = user(world, "a-nic", *(f"c{n}" for n in range(5 * MAX_CLAIMS)), "z-asked", "z-held")

    world.see(pod, node="big")

    assert world.used("vision") == {"h100": 2, "any": 2}
    assert Claim.objects.count() == MAX_CLAIMS + 2
    world.end(pod)
    assert not world.used("vision")
