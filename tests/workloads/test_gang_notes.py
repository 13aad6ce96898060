"""The note on pods that seem to work together and are admitted one by one."""

import pytest

from portal.commands.why import command
from quotas.kube.formats.gang_names import UNREAD_SIZE
from quotas.workloads.gang_notes import gang_note
from tests.world import team


@pytest.mark.parametrize(
    ("kind", "pods", "facts", "words"),
    [
        ("Job", 2, {}, "The 2 GPU pods of Job train are not recognised as a gang"),
        ("StatefulSet", 2, {}, "podManagementPolicy: Parallel"),
        ("SparkApplication", 3, {}, 'gpuquota.io/gang-size: "3"'),
        ("TFJob", 1, {"gang": "TFJob/train", "gang_size": UNREAD_SIZE}, "TFJob/train could not be read"),
        ("Job", 1, {}, ""),
        ("Deployment", 2, {}, ""),
        ("DaemonSet", 2, {}, ""),
        ("TFJob", 2, {"gang": "TFJob/train", "gang_size": 2}, ""),
        ("TFJob", 2, {"gang": "TFJob/train", "gang_size": 0}, ""),
        ("Job", 2, {"gang": "Gang/train", "gang_size": 1}, ""),
    ],
)
def test_who_gets_a_note(world, kind, pods, facts, words):
    world.start(team("vision"))
    ended, *live = (
        world.see(world.pod("vision", owner_kind=kind, owner_name="train", **facts)) for _ in range(pods + 1)
    )
    world.end(ended)
    note = gang_note(world.row(live[0]))
    assert (words in note, bool(note), gang_note(world.row(ended))) == (True, bool(words), "")


def test_the_page_the_api_and_the_command_have_it(cast, capsys):
    path = "pods/vision-ns/secret-job-0/"
    assert cast.api("member").get(f"/api/v1/{path}").json()["gang_note"] is None
    cast.world.refused("vision-ns", owner_kind="Job", owner_name="secret-job")
    words = "The 2 GPU pods of Job secret-job are not recognised as a gang"
    assert words in cast.api("member").get(f"/api/v1/{path}").json()["gang_note"]
    assert words in cast.browser("member").get(f"/workloads/{path}").content.decode()
    command.main(["vision-ns/secret-job-0"], standalone_mode=False)
    assert f"Note: {words}" in capsys.readouterr().out
