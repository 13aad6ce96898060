import pytest

from tests.extender.test_sizes import with_containers


@pytest.mark.parametrize("verb", ["mutate", "validate"])
def test_a_pod_over_a_limit_is_denied_and_not_left_to_the_failure_policy(cluster, client, settings, verb):
    settings.ROOT_URLCONF = "scheduler_api.webhooks"
    review = {"request": {"uid": "r", "namespace": "vision", "object": with_containers(50_001)}}
    response = client.post(f"/webhooks/{verb}", review, content_type="application/json").json()["response"]
    assert not response["allowed"]
    assert "the pod's 50,001 containers are more than the limit of 50,000" in response["status"]["message"]
