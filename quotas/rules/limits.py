"""How a demand stands against each limit of its team and the team's ancestors."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from quotas.rules.amounts import ANY, Amounts, by_model
from quotas.rules.rulebook import Rulebook
from quotas.rules.usage import Usage

_NONE: Amounts = {}


class Ceiling(NamedTuple):
    """One quota row that a demand counts against."""

    team: str
    model: str
    limit: int
    used: int  # by other pods
    reserved: int  # for other pods
    needed: int

    @property
    def free(self) -> int:
        return max(0, self.limit - self.used - self.reserved)

    @property
    def short(self) -> int:
        return max(0, self.used + self.reserved + self.needed - self.limit)


def ceilings(
    rulebook: Rulebook, usage: Usage, team: str, demand: Amounts, held: Amounts = _NONE, reserved: Amounts = _NONE
) -> Iterator[Ceiling]:
    """The nearest team first, and a model before `any`. `held` and `reserved` are the demand's own part of `usage`."""
    models = sorted(demand, key=lambda model: (model == ANY, model))
    for name in rulebook.chain(team):
        rows = rulebook.limits.get(name, {})
        for model in models:
            if (limit := rows.get(model)) is None:
                continue
            if model == ANY and name in rulebook.granted:
                yield _with_grants(rulebook.granted[name], limit, usage, name, demand, held, reserved)
            else:
                used = usage.used[name, model] - held.get(model, 0)
                kept = usage.reserved[name, model] - reserved.get(model, 0)
                yield Ceiling(name, model, limit, used, kept, demand[model])


def _with_grants(
    granted: Amounts, limit: int, usage: Usage, team: str, demand: Amounts, held: Amounts, reserved: Amounts
) -> Ceiling:
    """A grant raises the row for `any` for its own model alone. What it pays for takes no room from other models."""
    used, kept = (
        Counter({model: amount for (name, model), amount in column.items() if name == team}) - Counter(own)
        for column, own in ((usage.used, held), (usage.reserved, reserved))
    )
    limit -= sum(granted.values())
    if len(models := by_model(demand)) == 1:
        # The demand's own grant is room, and all use of its model takes from that room.
        limit += sum(granted.get(model, 0) for model in models)
        granted = {model: amount for model, amount in granted.items() if model not in models}
    else:
        limit += demand[ANY] - _beyond(granted, demand)

    def counted(taken: Counter[str]) -> int:
        return _beyond(granted, taken) + _beyond(Counter(granted) - taken, demand) - _beyond(granted, demand)

    return Ceiling(team, ANY, limit, counted(used), counted(used + kept) - counted(used), demand[ANY])


def _beyond(granted: Amounts, amounts: Amounts) -> int:
    """At worst: a hold counts against every model that its pod may get, but only once against `any`."""
    beyond = sum(max(0, amount - granted.get(model, 0)) for model, amount in by_model(amounts).items())
    return min(beyond, amounts.get(ANY, 0))
