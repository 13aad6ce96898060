"""A month of pods, against sums made by counting hours one at a time."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from fractions import Fraction

import pytest

from quotas.billing.models import Span
from quotas.ledger import pods
from quotas.ledger.lock import lock_ledger
from quotas.ledger.models.workloads import Ledger
from quotas.planner.demand import Pod
from tests.billing.conftest import BERLIN, berlin
from tests.world import team

HOUR = timedelta(hours=1)
START, END = berlin("03-01"), berlin("04-02")
PRICE_CHANGE, MOVE = berlin("03-10T09:00"), berlin("03-20T15:00")
DOWN, UP = berlin("03-24T18:00"), berlin("03-27T06:00")
NODES = {"a100-1": "a100", "a100-2": "a100", "t4-1": "t4"}  # the second is in a pool with a price of its own
NODE_GPUS = 200


@dataclass
class Job:
    pod: Pod
    gpus: int
    node: str
    since: datetime
    until: datetime
    deleted: bool  # otherwise it stays in the cluster as a finished pod

    @property
    def vanishes_unseen(self):
        return self.deleted and DOWN < self.until <= UP

    def hours(self):
        last = DOWN if self.vanishes_unseen else min(self.until, END)
        return [self.since + HOUR * number for number in range((last - self.since) // HOUR)]

    def facts(self, hour):
        owner = (
            "speech" if self.pod.namespace == "speech" or (self.pod.namespace == "lab" and hour >= MOVE) else "vision"
        )
        price = {"t4-1": "0.35", "a100-2": "4", "a100-1": "2.5" if hour < PRICE_CHANGE else "3.1"}[self.node]
        center = {"vision": "4711", "speech": "0815"}[owner]
        keys = {"team": owner, "cost_center": center, "namespace": self.pod.namespace, "model": NODES[self.node]}
        return keys | {"pod": self.pod.name}, Fraction(price)


def make_jobs(world):
    chance = random.Random(7)
    starts = [START + HOUR * chance.randrange((END - START) // HOUR) for _ in range(50)]
    times = [(since, since + HOUR * chance.randint(1, 120), chance.random() < 0.5) for since in starts]
    times += [(START, END + HOUR, False), (DOWN - HOUR, UP - HOUR, True), (DOWN + HOUR, UP - HOUR, False)]
    jobs = []
    for since, until, deleted in times:
        gpus = chance.choice([1, 2, 4])
        pod = world.pod("lab" if since == START else chance.choice(["vision", "speech", "lab"]), gpus)
        jobs.append(Job(pod, gpus, chance.choice(list(NODES)), since, until, deleted))
    return jobs


def restart(listed):
    """As the watcher starts."""
    with lock_ledger() as txn:
        pods.record(txn, listed)
        pods.end_missing(txn, pods.missing_from_list({pod.uid for pod in listed}, txn.now), txn.ledger.watched_at)
        pods.finish_list(txn, [])


def live_through(office, jobs):
    world = office.world
    nights = {berlin(f"03-{day:02}T01:00") for day in range(2, 27, 3)}
    moments = {PRICE_CHANGE, MOVE, DOWN, UP, END, *nights} | {at for job in jobs for at in (job.since, job.until)}

    def seen(job, now):
        over = {"over": True, "ended_at": job.until} if job.until <= now else {}
        return replace(job.pod, node=job.node, bound_at=job.since, **over)

    for now in sorted(at for at in moments if at <= END):
        world.clock.now = now
        if now == UP:
            restart([seen(job, now) for job in jobs if job.since <= now and not (job.deleted and job.until <= now)])
        elif not DOWN < now < UP:
            for job in jobs:
                if now in (job.since, job.until):
                    world.see(seen(job, now))
            Ledger.objects.update(watched_at=now)
        if now == PRICE_CHANGE:
            office.price(a100="3.1")
        if now == MOVE:
            world.apply(teams=[team("vision", "research", any=999), team("speech", None, ["speech", "lab"], any=999)])
        if now in nights:
            office.work(watched=False)  # also while the watcher is down, so it sums days that turn out wrong


def expected(jobs, since, until, by):
    hours, cost = Counter(), Counter()
    for job in jobs:
        for hour in job.hours():
            if since <= hour < until:
                keys, price = job.facts(hour)
                hours[keys[by]] += job.gpus
                cost[keys[by]] += job.gpus * price
    return {key: (hours[key], float(cost[key])) for key in hours}


def check(office, jobs):
    periods = [("03-01", "04-01"), ("03-31", "04-01"), ("03-09T17:00", "03-26T05:00"), ("03-15", "04-02")]
    for first, last in periods:
        since, until, query = berlin(first), berlin(last), f"from=2030-{first}&to=2030-{last}"
        for by in ("team", "cost_center", "namespace", "model"):
            assert office.rows(query, by) == expected(jobs, since, until, by), (query, by)
        hours, cost = Counter(), Counter()
        for row in office.pods(query):
            hours[row["pod"]] += row["gpu_hours"]
            cost[row["pod"]] += row["cost"]
        wanted = expected(jobs, since, until, "pod")
        assert +hours == {pod: figures[0] for pod, figures in wanted.items()}
        assert +cost == pytest.approx({pod: figures[1] for pod, figures in wanted.items()})
        used = expected(jobs, since, until, "model")
        for row in office.report(query)["capacity"]:
            capacity = (until - since) // HOUR * NODE_GPUS * list(NODES.values()).count(row["model"])
            assert row["used_gpu_hours"] == used.get(row["model"], [0])[0]
            assert row["used_gpu_hours"] + row["unallocated_gpu_hours"] == row["capacity_gpu_hours"] == capacity
    unseen = {job.pod.name for job in jobs if job.vanishes_unseen and job.since <= DOWN}
    assert {row["pod"] for row in office.pods("from=2030-03-01") if row["estimated_ends"]} == unseen
    assert office.report("from=2030-03-01")["estimated_ends"] == len(unseen) > 0


def test_a_month_with_a_price_change_a_clock_change_a_restart_and_a_move(office, world):
    world.start(
        team("research") | {"costCenter": "4711"},
        team("vision", "research", ["vision", "lab"], any=999),
        team("speech", any=999) | {"costCenter": "0815"},
        nodes=(),
        pools=[{"name": "fast", "nodeSelector": {"fast": "yes"}, "prices": [{"model": "a100", "pricePerHour": 4}]}],
    )
    office.price(a100="2.5", t4="0.35")
    world.add_nodes("a100-1", "t4-1", gpus=NODE_GPUS)
    world.add_nodes("a100-2", gpus=NODE_GPUS, labels={"fast": "yes"})
    jobs = make_jobs(world)
    live_through(office, jobs)

    check(office, jobs)  # some stored sums are out of date, and the worker has not noticed
    office.work()
    short_day = Span.objects.get(since=datetime(2030, 3, 31, tzinfo=BERLIN))
    assert short_day.until - short_day.since == 23 * HOUR
    check(office, jobs)
    office.at("04-07")
    office.work()
    assert office.report("from=2030-03-01&to=2030-04-01")["closed"]
    check(office, jobs)
