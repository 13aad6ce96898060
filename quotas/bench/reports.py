"""A made-up year of charges, and the time that reports on it take."""

import math
import random
import statistics
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import requests
from django.db import connection

from quotas.audit.models import Via
from quotas.audit.services import Actor
from quotas.billing import services as billing
from quotas.billing.models import CostCenter
from quotas.budgets import services as budgets
from quotas.ledger import state
from quotas.ledger.models.inventory import Capacity
from quotas.ledger.models.workloads import BUILT_IN, Charge, Ledger
from quotas.planner.amounts import GPU
from quotas.policy.editing import services as policy
from quotas.policy.models import Price
from quotas.policy.spec import parse_policy
from quotas.sandbox.errors import SandboxError

YEAR = timedelta(days=365)
MODELS = ("a100", "h100", "l4", "t4")
NAMESPACES_IN_A_TEAM = 3
MEAN_POD_SECONDS = 3 * 3600
PRICE_CHANGES = 12
NODES = 1000
BATCH = 10_000
TIMEOUT_SECONDS = 600


def fill(pods: int, teams: int) -> float:
    """Returns the GPU-hours of the pods, which have all ended."""
    now = state.now()
    start, names = now - YEAR, [f"team-{number}" for number in range(teams)]
    budget = [{"cost": 10**9, "period": "quarter", "action": "block"}]
    document = {"teams": [{"name": name, "costCenter": name[-1], "budgets": budget} for name in names]}
    policy.apply_document(parse_policy(document), actor=Actor("bench", Via.COMMAND))
    CostCenter.objects.update(since=start)
    step = YEAR / PRICE_CHANGES
    Price.objects.bulk_create(
        Price(model=model, per_hour=1 + index, since=start + step * index, until=start + step * (index + 1))
        for model in MODELS
        for index in range(PRICE_CHANGES)
    )
    Capacity.objects.bulk_create(
        Capacity(node=f"node-{number}", model=MODELS[number % len(MODELS)], amount=8 * GPU, since=start)
        for number in range(NODES)
    )
    chance, gpu_hours = random.Random(0), 0.0
    for first in range(0, pods, BATCH):
        numbers = range(first, min(first + BATCH, pods))
        batch = [
            _charge(number, chance.choice(names), start + YEAR * (number / pods), now, chance) for number in numbers
        ]
        gpu_hours += sum(row.amount / GPU * (((row.until or now) - row.since) / timedelta(hours=1)) for row in batch)
        Charge.objects.bulk_create(batch, batch_size=1000)
    Ledger.objects.update(watched_at=now, listed_resources=[BUILT_IN])
    return gpu_hours


def time_upkeep() -> Iterator[str]:
    _analyse()
    start = time.perf_counter()
    while billing.tend():
        pass
    yield f"Summing the year, which the worker does day by day: {time.perf_counter() - start:.1f} s"
    _analyse()
    for name, work in (
        ("The worker's pass with nothing to sum", billing.tend),
        ("Reviewing every team's quarterly budget", budgets.tend),
        ("The same with nothing changed", budgets.tend),
    ):
        start = time.perf_counter()
        work()
        yield f"{name}: {(time.perf_counter() - start) * 1000:.0f} ms"


def time_reports(url: str, token: str, rounds: int, gpu_hours: float) -> Iterator[str]:
    now = datetime.now(UTC)
    year = f"from={now - YEAR - timedelta(days=1):%Y-%m-%d}"
    ragged = f"from={now - YEAR * 0.97:%Y-%m-%d}T09:30&to={now - YEAR * 0.1:%Y-%m-%d}T17:45"
    paths = [
        *(f"usage/?{year}&group_by={key}" for key in ("team", "cost_center", "namespace", "model")),
        f"usage/?{ragged}",
        f"usage/?{year}&group_by=namespace&format=xlsx",
        f"pods/?{year}",
        f"pods/?{year}&team=team-0",
    ]
    with requests.Session() as session:
        session.trust_env = False  # no proxy stands between us and loopback
        session.headers["Authorization"] = f"Bearer {token}"

        def get(path: str, stream: bool = False) -> requests.Response:
            reply = session.get(f"{url}/api/v1/reports/{path}", timeout=TIMEOUT_SECONDS, stream=stream)
            if reply.status_code != 200:
                raise SandboxError(f"{path} answered with status {reply.status_code}")
            return reply

        reported = sum(row["gpu_hours"] for row in get(paths[0]).json()["rows"])
        if not math.isclose(reported, gpu_hours, rel_tol=1e-9):
            raise SandboxError(f"the report has {reported} GPU-hours, and the pods had {gpu_hours}")
        yield f"The report has the pods' {gpu_hours:,.0f} GPU-hours.\n median  slowest  (ms)"
        for path in paths:
            times = []
            for _ in range(rounds):
                start = time.perf_counter()
                get(path)
                times.append((time.perf_counter() - start) * 1000)
            yield f"{statistics.median(times):7.0f}  {max(times):7.0f}  {path}"
        start = time.perf_counter()
        chunks = get(f"pods/?{year}&format=csv", stream=True).iter_content(2**16)
        lines, first = next(chunks).count(b"\n"), time.perf_counter() - start
        lines += sum(chunk.count(b"\n") for chunk in chunks)
        last = time.perf_counter() - start
        yield f"CSV of {lines - 1:,} pods: the first after {first:.2f} s, the last after {last:.0f} s"


def _charge(number: int, team: str, since: datetime, now: datetime, chance: random.Random) -> Charge:
    node = chance.randrange(NODES)
    return Charge(
        uid=f"{number:036}",
        name=f"pod-{number}",
        team=team,
        namespace=f"{team}-{chance.randrange(NAMESPACES_IN_A_TEAM)}",
        node=f"node-{node}",
        model=MODELS[node % len(MODELS)],
        amount=chance.choice((GPU // 4, GPU, GPU, 2 * GPU, 8 * GPU)),
        since=since,
        until=min(now, since + timedelta(seconds=chance.expovariate(1 / MEAN_POD_SECONDS))),
    )


def _analyse() -> None:
    """PostgreSQL's autovacuum would have done this long before a year was over."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE")
