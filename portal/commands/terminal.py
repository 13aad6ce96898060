"""What the commands for asking a portal share: their options, paging, and how they print."""

import json
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import pairwise
from typing import NoReturn

import click

from portal.commands.protocol import Json
from quotas.common.printing import number, table

PAGE_SIZE = 500  # the API's largest
NONE = "-"

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))

output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="json has the keys of the REST API."
)


class InputFile(click.File):
    def fail(self, message: str, *_: object, **__: object) -> NoReturn:
        raise click.ClickException(message)  # exit 1, like every other fault in the input


def all_pages(ask: Callable[[dict[str, str]], Json], query: dict[str, str], limit: int = 0) -> Json:
    """The first page's reply with the results of all, or with the first `limit` of them."""
    query = query | {"page_size": str(min(limit or PAGE_SIZE, PAGE_SIZE))}
    first = page = ask(query)
    results = list(first["results"])
    while page["next_page"] and not 0 < limit <= len(results):
        page = ask(query | {"page": str(page["next_page"])})
        results += page["results"]
    paging = ("page", "page_size", "pages", "next_page")
    return {key: value for key, value in first.items() if key not in paging} | {"results": results[: limit or None]}


def print_json(reply: Json) -> None:
    click.echo(json.dumps(reply, indent=2))


def print_lines(lines: Iterable[str]) -> None:
    click.echo("\n".join(plain(line) for text in lines for line in text.split("\n")))


def print_table(heads: str, rows: Iterable[Sequence[str | float | None]]) -> None:
    """No cell is empty, so that a script can count the columns."""
    cells = [[plain(cell or NONE) if isinstance(cell, str | None) else cell for cell in row] for row in rows]
    click.echo(table(heads, cells))


def plain(text: str) -> str:
    """Other people write some of what is printed, and a terminal would obey their control characters."""
    return text if text.isprintable() else "".join(it if it.isprintable() else " " for it in text)


def by_name(amounts: dict[str, float]) -> str:
    return ",".join(f"{name}={number(gpus)}" for name, gpus in amounts.items())


def between(earlier: str, later: str) -> str:
    """As kubectl writes an age, in its two largest units."""
    seconds = max(0, round((datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()))
    for (unit, size), (smaller, its_size) in pairwise(_UNITS):
        if seconds >= size:
            rest = seconds % size // its_size
            return f"{seconds // size}{unit}" + (f"{rest}{smaller}" if rest else "")
    return f"{seconds}s"
