from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from quotas.billing import services as billing
from quotas.ledger.models.workloads import Ledger
from tests.api.calls import Api
from tests.cast import People

BERLIN = ZoneInfo("Europe/Berlin")


def berlin(text):
    """A time in 2030, when the clocks there go forward on 31 March and back on 27 October."""
    return datetime.fromisoformat(f"2030-{text}").replace(tzinfo=BERLIN).astimezone(UTC)


class Office:
    """The portal in Berlin, seen by an administrator."""

    def __init__(self, world):
        self.world, self.people = world, People()
        self.api = Api(self.people.api("admin"))

    def at(self, text):
        self.world.clock.now = berlin(text)

    def work(self, watched=True):
        """The worker catches up, and with `watched` the watcher has too."""
        if watched:
            Ledger.objects.update(watched_at=self.world.clock.now)
        while billing.tend():
            pass

    def report(self, query=""):
        return self.api.get(f"reports/usage/?{query}")

    def rows(self, query="", by="team"):
        return {row[by]: (row["gpu_hours"], row["cost"]) for row in self.report(f"{query}&group_by={by}")["rows"]}

    def pods(self, query=""):
        return self.api.get(f"reports/pods/?page_size=500&{query}")["results"]

    def price(self, **prices):
        self.world.apply(models=[{"name": name, "products": [name], "pricePerHour": p} for name, p in prices.items()])


@pytest.fixture
def office(world, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    office = Office(world)
    office.at("03-01")
    return office
