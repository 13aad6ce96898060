import pytest


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"name": "a", "namespaces": [[]] * 10_001}, "namespaces: has more than 10,000 items in one place"),
        (dict.fromkeys(map(str, range(10_001))), "the body has more than 10,000 items in one place"),
    ],
)
def test_the_items_of_a_body_are_counted_before_their_faults_are_described(cast, body, message):
    response = cast.api("admin").post("/api/v1/teams/", body, content_type="application/json")
    assert response.status_code == 400
    assert message in response.json()["message"]
