import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from quotas.ledger.state import current_policy
from quotas.replay import runs as worker
from quotas.replay import services as simulations
from quotas.replay.models import Simulation
from tests.cast import PEOPLE

PROPOSAL = "{apiVersion: gpuquota.io/v1, kind: Policy, teams: [{name: vision, quotas: [{model: a100, limit: 4}]}]}"
TRACE = "team,submit_time,duration,gpus\nvision,0,7200,2\nvision,0,7200,2\n<b>x</b>,0,1,1\n"


def ask(cast, login="admin", trace=TRACE, **fields):
    upload = {"source": "trace", "trace": SimpleUploadedFile("jobs.csv", trace.encode())} if trace else {}
    return cast.browser(login).post("/what-if/", {"proposal": PROPOSAL, "source": "history", **upload, **fields})


def text(cast, reply):
    return cast.browser("admin").get(reply.url).text


def test_a_trace_is_replayed_and_nothing_is_applied(cast):
    before, reply = current_policy(), ask(cast, "auditor")
    assert "Waiting for the worker" in text(cast, reply)
    worker.run(*simulations.queued())
    row = Simulation.objects.get()
    assert [row.result[side]["teams"]["vision"]["p95_wait"] for side in ("present", "proposed")] == [7200, 0]
    assert (bytes(row.trace), current_policy()) == (b"", before)
    page = text(cast, reply)
    assert "2.0 h at present" in page
    assert "&lt;b&gt;x" in page
    assert "<b>x" not in page
    assert cast.browser("admin").get(reply.url, headers={"HX-Request": "true"})["HX-Refresh"] == "true"
    assert "limit: 4" in cast.browser("admin").get(f"/what-if/?like={row.id}").text


def test_only_the_changed_setting_is_listed(cast):
    page = text(cast, ask(cast, proposal="{apiVersion: gpuquota.io/v1, kind: Policy, settings: {noticeSeconds: 5}}"))
    assert "<del>0</del>" in page
    assert "gangSeconds" not in page


def test_history_with_an_uploaded_proposal(cast):
    cast.world.clock.advance(3600)
    upload = SimpleUploadedFile("p.yaml", PROPOSAL.replace("4", "1").encode("utf-8-sig"))
    reply = ask(cast, trace="", proposal="", proposal_file=upload)
    worker.run(*simulations.queued())
    assert "1 job never starts: team vision: a100 quota of 1 can never hold 2" in text(cast, reply)


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"proposal": ""}, "Either paste"),
        ({"proposal": PROPOSAL.replace("limit", "limmit")}, "line 1: teams[vision].quotas[0].limmit: unknown key"),
        ({"proposal": PROPOSAL.replace("name: vision", "name: vision, parent: nobody")}, "nobody"),
        ({"trace": "", "source": "trace"}, "Choose a file"),
        ({"trace": "", "since": "2031-01-01T00:00"}, "Must be in the past"),
        ({"trace": "", "until": "0001-01-02T00:00"}, "this century"),
        ({"nodes": "lots"}, "such as 22x8"),
    ],
)
def test_bad_input_stores_nothing(cast, fields, error):
    assert error in ask(cast, **fields).text
    assert not Simulation.objects.exists()


def test_a_bad_trace_fails_with_its_line(cast):
    reply = ask(cast, trace=TRACE + "vision,0,soon,1")
    worker.run(*simulations.queued())
    assert "jobs.csv: line 5: duration" in text(cast, reply)


def test_only_overseers_see_replays_and_an_auditor_deletes_only_their_own(cast):
    address = ask(cast).url
    for login in (*PEOPLE, "anonymous"):
        expected = {"admin": 200, "auditor": 200, "anonymous": 302}.get(login, 403)
        assert [cast.browser(login).get(url).status_code for url in ("/what-if/", address)] == [expected] * 2
    assert ask(cast, "lead").status_code == 403
    for login, action in (("lead", "delete"), ("auditor", "delete"), ("auditor", "retry")):
        assert cast.browser(login).post(address, {"action": action}).status_code == 403
    assert cast.browser("auditor").post(ask(cast, "auditor").url, {"action": "delete"}).status_code == 302
    assert Simulation.objects.get().requester == "admin"
    assert cast.browser("admin").get(f"/what-if/{10**30}/").status_code == 404


def test_a_dead_broker_is_shown(cast, monkeypatch, django_capture_on_commit_callbacks):
    def refuse(*_, **__):
        raise ConnectionRefusedError

    monkeypatch.setattr(simulations.current_app, "send_task", refuse)
    with django_capture_on_commit_callbacks(execute=True):
        reply = ask(cast)
    assert "The broker is not answering" in text(cast, reply)
    assert len(simulations.queued()) == 1


def test_a_dead_worker_is_shown_and_cannot_write_over_the_next_try(cast):
    reply, admin = ask(cast), cast.browser("admin")
    cast.world.clock.advance(30)
    assert "No worker has taken it" in text(cast, reply)
    first = simulations.begin(*simulations.queued())
    assert simulations.begin(first.id) is None
    assert simulations.report(first, 0.4)
    assert "present policy: 40%" in text(cast, reply)
    assert "Waiting for another replay" in text(cast, ask(cast))
    assert admin.post(reply.url, {"action": "retry"}).status_code == 409
    cast.world.clock.advance(100)
    assert "The worker stopped at 40%" in text(cast, reply)
    admin.post(reply.url, {"action": "retry"})
    second = simulations.begin(first.id)
    assert not simulations.report(first, 0.5)
    admin.post(reply.url, {"action": "delete"})
    assert not simulations.report(second, 0.5)


def test_pending_and_kept_replays_are_limited(cast, monkeypatch):
    monkeypatch.setattr(simulations, "MAX_KEPT", 2)
    for _ in range(simulations.MAX_PENDING):
        ask(cast)
    assert "5 replays are under way" in ask(cast).text
    numbers = simulations.queued()
    for number in numbers:
        worker.run(number)
    ask(cast)
    assert sorted(Simulation.objects.filter(state="done").values_list("id", flat=True)) == numbers[-2:]


def test_a_proposal_under_which_a_teams_jobs_never_start_is_not_called_better(cast):
    trace = "team,submit_time,duration,gpus\n" + "vision,0,7200,2\n" * 3 + "sales,0,60,1\n"
    helps, strands = (ask(cast, trace=trace, proposal=PROPOSAL.replace("4", limit)) for limit in "41")
    for number in simulations.queued():
        worker.run(number)
    assert "better as proposed" in text(cast, helps)
    assert "stops 3 jobs of vision from ever starting" in text(cast, strands)
    row = Simulation.objects.latest("id")
    assert row.result["proposed"]["total"]["p95_wait"] < row.result["present"]["total"]["p95_wait"]
    for result in (row.result, {key: value for key, value in row.result.items() if key != "stranded"}):
        Simulation.objects.filter(id=row.id).update(result=result)
        page = text(cast, strands)
        assert ("better as proposed" in page, "Jobs that never start" in page) == (False, True)
