"""A Job's deadline as the longest run time of its pods."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from quotas.kube.client import ClusterError
from quotas.kube.job_deadlines import JobDeadlines
from quotas.ledger import job_deadlines
from quotas.ledger.lock import lock_ledger
from quotas.planner.demand import Owner
from tests.world import team


class Reader:
    """The watcher's part, with calls that are answered at once."""

    def __init__(self, status=200):
        self.status, self.calls = status, 0
        self._jobs = JobDeadlines(SimpleNamespace(get=self._get), SimpleNamespace(submit=self._submit))

    def _get(self, path):
        self.calls += 1
        if self.status != 200:
            raise ClusterError(self.status, "refused")
        return {"metadata": {"uid": "job"}, "spec": {"activeDeadlineSeconds": 600}}

    def _submit(self, call, job):
        future = Future()
        try:
            future.set_result(call(job))
        except ClusterError as error:
            future.set_exception(error)
        return future

    def read(self):
        """Is anything left to read?"""
        self._jobs.start()
        with lock_ledger() as txn:
            job_deadlines.record(txn, self._jobs.collect())
        return job_deadlines.any_unread()


@pytest.fixture
def of_job(world):
    world.start(team("vision", any=8))

    def of_job(version="batch/v1", uid="job", **facts):
        owner = Owner(version, "Job", "train", uid)
        return world.see(world.pod("vision", owner_kind="Job", owner_name="train", controller=owner, **facts))

    return of_job


def test_a_job_is_read_once_and_each_pod_gets_the_lesser_limit(world, of_job):
    reader, pods = Reader(), [of_job(), of_job(max_run_seconds=60), world.running("vision")]
    assert not reader.read()
    pods.append(of_job(max_run_seconds=900))
    assert not reader.read()
    assert ([world.row(pod).max_run_seconds for pod in pods], reader.calls) == ([600, 60, None, 600], 1)


@pytest.mark.parametrize(
    ("status", "owner", "calls", "asks_again"),
    [
        (403, {}, 1, False),
        (500, {}, 1, True),
        (200, {"uid": "an earlier job of that name"}, 1, False),
        (200, {"version": "batch.volcano.sh/v1alpha1"}, 0, False),
    ],
)
def test_a_job_that_is_not_read_sets_no_limit(world, of_job, status, owner, calls, asks_again):
    reader, pod = Reader(status), of_job(**owner)
    assert (reader.read(), reader.calls, world.row(pod).max_run_seconds) == (asks_again, calls, None)
