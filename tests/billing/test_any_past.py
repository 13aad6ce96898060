"""Drawn changes of the policy, against figures that are noted down as time passes."""

import csv
import io
import random
from collections import Counter
from datetime import timedelta
from itertools import count
from typing import NamedTuple

import openpyxl
import pytest

from quotas.audit.models import AuditEntry
from quotas.pruning import services as pruning
from tests.api.calls import Api
from tests.billing.conftest import berlin
from tests.world import PRODUCT, team

NAMES = ("a", "b", "c", "d")
HOMES = {"lead": "top", "member": "b"}
MEMBERS = {"top": [{"user": "lead", "role": "lead"}], "b": [{"user": "member"}]}
MARCH = berlin("03-01"), berlin("04-01")
QUESTIONS = [
    *(("admin", {key: name}) for key in ("team", "under") for name in ("top", *NAMES)),
    *(("admin", {"cost_center": name}) for name in ("x", "-")),
    ("admin", {"under": "top", "cost_center": "y"}),
    ("admin", {"under": "a", "namespace": "c"}),
    ("admin", {"under": "top", "model": "t4"}),
    ("admin", {}),
    ("lead", {}),
    ("lead", {"under": "a"}),
    ("lead", {"team": "c"}),
    ("member", {}),
]


class Stretch(NamedTuple):
    """Of one pod, between two changes."""

    since: object
    until: object
    gpus: int
    facts: dict
    chain: list  # each team's name, and a number that tells it from others of that name
    price: int
    currency: str


class Company:
    def __init__(self, office, seed):
        self.office, self.world, self.chance = office, office.world, random.Random(seed)
        self.apis = {login: Api(office.people.api(login)) for login in ("admin", *HOMES)}
        self.parents = {"top": None, "a": "top", "b": "a", "c": "b", "d": None}
        self.numbers = count()
        self.lives = {name: next(self.numbers) for name in self.parents}
        self.centers, self.price, self.pool_price, self.currency = {"top": "x"}, 2, None, "USD"
        self.stretches, self.pods = [], {}
        self.world.start()
        self.apply()
        for name in NAMES:
            self.replace_pod(name)

    def apply(self):
        budgets = [{"gpuHours": 10**6, "period": "quarter"}, {"cost": 10**7}]
        teams = [
            team(name, parent, any=99)
            | {"costCenter": self.centers.get(name), "members": MEMBERS.get(name), "budgets": budgets}
            for name, parent in self.parents.items()
        ]
        pool = {
            "name": "p",
            "nodeSelector": {PRODUCT: "t4"},
            "prices": [{"model": "t4", "pricePerHour": self.pool_price}],
        }
        self.world.apply(
            prune=True,
            settings={"currency": self.currency},
            models=[{"name": name, "products": [name], "pricePerHour": self.price} for name in ("a100", "t4")],
            teams=teams,
            pools=[pool] if self.pool_price else [],
        )

    def chain(self, name):
        return [name, *self.chain(self.parents[name])] if name in self.parents else []

    def replace_pod(self, namespace):
        if namespace in self.pods:
            self.world.end(self.pods[namespace][0])
        gpus, model = self.chance.randint(1, 3), self.chance.choice(["a100", "t4"])
        pod = self.world.see(self.world.pod(namespace, gpus), node=f"{model}-1", bound_at=self.world.clock.now)
        self.pods[namespace] = pod, gpus, model

    def change(self):
        pick, name = self.chance.choice, self.chance.choice(NAMES)
        kind = pick(["move", "move", "move", "delete", "delete", "price", "pool", "center", "currency", "pod"])
        if name not in self.parents:
            self.parents[name], self.lives[name] = pick([None, *self.parents]), next(self.numbers)
        elif kind == "move":
            self.parents[name] = pick([None, *(other for other in self.parents if name not in self.chain(other))])
        elif kind == "delete":
            parent = self.parents.pop(name)
            self.parents = {other: parent if old == name else old for other, old in self.parents.items()}
        elif kind == "price":
            self.price = self.chance.randint(1, 9)
        elif kind == "pool":
            self.pool_price = pick([None, 11, 13])
        elif kind == "center":
            self.centers[name] = pick([None, "x", "y"])
        elif kind == "currency":
            self.currency = pick([other for other in ("USD", "EUR", "CHF") if other != self.currency])
        else:
            self.replace_pod(name)
        self.apply()

    def wait(self, until):
        for namespace, (_, gpus, model) in self.pods.items():
            chain = self.chain(namespace)
            center = next(filter(None, map(self.centers.get, chain)), "-")
            facts = {"team": chain[0] if chain else "-", "cost_center": center, "namespace": namespace, "model": model}
            price = (model == "t4" and self.pool_price) or self.price
            lives = [(name, self.lives[name]) for name in chain]
            self.stretches.append(Stretch(self.world.clock.now, until, gpus, facts, lives, price, self.currency))
        self.world.clock.now = until

    def live(self, until, longest_wait):
        while (then := self.world.clock.now + timedelta(hours=self.chance.randint(0, longest_wait))) < until:
            self.wait(then)
            self.change()
        self.wait(until)

    def expected(self, period, home, filters):
        """GPU-hours by team, and costs by currency."""
        hours, costs = Counter(), Counter()
        for item in self.stretches:
            names = [name for name, _ in item.chain]
            if "under" in filters and filters["under"] not in names:
                continue
            above = item.chain[names.index(filters["under"]) :] if "under" in filters else item.chain
            seen = home is None or (home in self.parents and (home, self.lives[home]) in above)
            if seen and all(item.facts.get(key, value) == value for key, value in filters.items()):
                time = max(0, (min(item.until, period[1]) - max(item.since, period[0])) / timedelta(hours=1))
                hours[item.facts["team"]] += item.gpus * time
                costs[item.currency] += item.gpus * time * item.price
        return +hours, +costs

    def check(self, period, questions=QUESTIONS, files=()):
        """Returns the replies."""
        replies = {}
        for login, filters in questions:
            bounds = {"from": f"{period[0]:%Y-%m-%dT%H:%MZ}", "to": f"{period[1]:%Y-%m-%dT%H:%MZ}"}
            query = "&".join(f"{key}={value}" for key, value in (bounds | filters).items())
            api, wanted = self.apis[login], self.expected(period, HOMES.get(login), filters)
            usage, pods = api.get(f"reports/usage/?{query}"), api.get(f"reports/pods/?page_size=500&{query}")["results"]
            for rows in (usage["rows"], pods):
                assert summed(rows, usage["currency"]) == wanted, (login, query)
            for kind in files:
                for report in ("usage", "pods"):
                    data = api.client.get(f"/api/v1/reports/{report}/?{query}&format={kind}").getvalue()
                    assert summed(read_file(kind, data)) == wanted, (login, query, report, kind)
            replies[login, query] = usage, pods
        return replies

    def check_budgets(self, quarter_start, month_start):
        now = self.world.clock.now
        for name in self.parents:
            hours, _ = self.expected((quarter_start, now), name, {})
            _, costs = self.expected((month_start, now), name, {})
            own = self.apis["admin"].get(f"teams/{name}/budgets/")["budgets"][:2]
            found = [(item["standing"]["spent"], item["points"][-1]["spent"]) for item in own]
            assert found == [(hours.total(),) * 2, (costs[self.currency],) * 2], name


def summed(rows, currency=None):
    hours, costs = Counter(), Counter()
    for row in rows:
        hours[row["team"] or "-"] += float(row["gpu_hours"])
        for part in row.get("costs", [row]):
            costs[part.get("currency", currency)] += float(part["cost"])
    return +hours, +costs


def read_file(kind, data):
    if kind == "csv":
        return list(csv.DictReader(io.StringIO(data.decode())))
    header, *rows = openpyxl.load_workbook(io.BytesIO(data), read_only=True).active.iter_rows(values_only=True)
    return [dict(zip(header, row, strict=False)) for row in rows]


@pytest.mark.parametrize("seed", range(3))
def test_figures_follow_the_tree_of_their_time_and_stay_once_closed(office, seed):
    company = Company(office, seed)
    some = company.chance.sample(QUESTIONS, 5)
    company.live(berlin("03-14"), 60)
    office.work()
    company.live(berlin("03-31T15:00"), 60)
    company.check(MARCH, some)  # half of it is summed
    company.check_budgets(berlin("01-01"), berlin("03-01"))
    company.live(berlin("04-07"), 60)
    office.work()
    closed = company.check(MARCH)
    assert all(usage["closed"] for usage, _ in closed.values())
    member_life = company.lives["b"] if "b" in company.parents else None

    company.live(berlin("04-12T09:00"), 12)
    office.work()
    company.check_budgets(berlin("04-01"), berlin("04-01"))
    assert pruning.prune_audit_log(berlin("04-13") + timedelta(days=9999))
    assert not AuditEntry.objects.exists()
    company.change()
    later = company.check(MARCH)
    still_member = "b" in company.parents and company.lives["b"] == member_life
    for key, replies in closed.items():
        assert later[key] == replies or (key[0] == "member" and not still_member), key
    company.check((berlin("03-09T17:00"), berlin("04-12T05:00")), some, files=["csv", "xlsx"])
