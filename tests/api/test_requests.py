from tests.api.calls import TOMORROW, places

ASKED = {"team": "vision", "model": "a100", "gpus": 1.5, "until": "2030-01-02T02:00:00+02:00", "reason": "a deadline"}


def limit(client):
    return client.get("teams/vision/usage/")["quotas"][0]["limit"]


def test_ask_approve_and_end_early(api):
    member, lead = api("member"), api("lead")
    asked = member.post("requests/", ASKED, 201)
    assert (asked["phase"], asked["gpus"], asked["until"], asked["may_decide"]) == ("pending", 1.5, TOMORROW, False)
    path = f"requests/{asked['id']}/"
    assert lead.get(path)["findings"][0] == {"fits": True, "text": "vision could then use up to 3.5."}

    approved = lead.post(path + "approve/")
    assert (approved["phase"], approved["decider"], approved["findings"]) == ("active", "lead", [])
    assert member.get("teams/vision/grants/")["results"] == [approved["grant"]]
    assert member.column("requests/?phase=active", "id") == [asked["id"]]
    assert limit(member) == 3.5
    lead.post(path + "approve/", status=409)

    assert member.post(path + "withdraw/")["phase"] == "ended"
    assert limit(member) == 2


def test_approval_on_other_terms(cast, api):
    lead, path = api("lead"), f"requests/{cast.request.id}/approve/"
    assert places(lead.post(path, {"gpus": 0}, 400)) == ["gpus"]
    lead.post(path, {"gpus": 100}, 403)
    approved = lead.post(path, {"gpus": 1, "since": "2030-01-01T12:00:00Z", "note": "half"})
    assert (approved["phase"], approved["gpus"], approved["note"]) == ("scheduled", 2, "half")
    assert (approved["grant"]["gpus"], approved["grant"]["until"], limit(lead)) == (1, TOMORROW, 2)


def test_decline(cast, admin):
    declined = admin.post(f"requests/{cast.request.id}/decline/", {"note": "not now"})
    assert (declined["phase"], declined["note"], declined["grant"]) == ("declined", "not now", None)
    admin.post(f"requests/{cast.request.id}/withdraw/", status=409)


def test_a_lead_does_not_approve_their_own(api):
    lead = api("lead")
    lead.post(f"requests/{lead.post('requests/', ASKED, 201)['id']}/approve/", status=403)


def test_bad_terms_are_named(api):
    member = api("member")
    for key, value in [
        ("model", "b"),
        ("gpus", 1e300),
        ("gpus", True),
        ("until", "2020-01-01T00:00:00Z"),
        ("reason", " "),
    ]:
        assert places(member.post("requests/", ASKED | {key: value}, 400)) == [key]
