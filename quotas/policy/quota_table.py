"""The quotas as a spreadsheet, in the form that `import table` reads."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from quotas.common import tables
from quotas.policy.spec import Policy

Kind = Literal["csv", "xlsx"]
MEDIA_TYPES = {"csv": tables.CSV, "xlsx": tables.XLSX}

_NAMESPACES_PER_CELL = 500  # of 63 characters each, under a cell's 32,767


class Row(NamedTuple):
    team: str
    model: str | None
    limit: Decimal | None
    guaranteed: Decimal | None
    namespaces: str | None
    parent: str | None


def rows(policy: Policy) -> Iterator[Row]:
    """Each row repeats its team's namespaces and parent, so that rows can be sorted and deleted."""
    for team in policy.teams:
        starts = range(0, len(team.namespaces), _NAMESPACES_PER_CELL)
        first, *more = [" ".join(team.namespaces[start : start + _NAMESPACES_PER_CELL]) for start in starts] or [""]
        for quota in team.quotas:
            yield Row(team.name, quota.model, quota.limit, quota.guaranteed, first or None, team.parent)
        for namespaces in more if team.quotas else [first, *more]:
            yield Row(team.name, None, None, None, namespaces or None, team.parent)


def write(policy: Policy, kind: Kind) -> bytes:
    if kind == "csv":
        return b"".join(tables.csv_chunks(Row._fields, rows(policy)))
    with tables.xlsx_file("Quotas", Row._fields, rows(policy)) as file:
        return file.read()
