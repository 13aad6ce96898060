"""Small queries that run very often, such as the watcher's polls. The ORM writes the SQL once, and a cursor runs it.

Writing such a query takes several times as long as running it. Use the ORM for everything else.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from django.db import connection
from django.db.models import QuerySet

Row = TypeVar("Row", bound=tuple[Any, ...])


def cached_query(query: Callable[..., QuerySet[Any, Row]]) -> Callable[..., list[Row]]:
    """Like `list(query(*texts))`, for a `values_list` of texts, numbers and flags. `query` only compares its texts."""

    @cache
    def statement(*placeholders: str) -> tuple[str, tuple[Any, ...]]:
        return query(*placeholders).query.sql_with_params()

    def run(*texts: str) -> list[Row]:
        given = {f"<argument {number}>": text for number, text in enumerate(texts)}
        sql, values = statement(*given)
        return _fetch(sql, [given.get(value, value) if isinstance(value, str) else value for value in values])

    return run


def any_exists(*querysets: QuerySet[Any]) -> Callable[[], bool]:
    """Like `exists()` on each, in one query."""

    @cache
    def statement() -> tuple[str, list[Any]]:
        parts = [rows.order_by().values("id").query.sql_with_params() for rows in querysets]
        tests = " OR ".join(f"EXISTS ({sql})" for sql, _ in parts)
        return f"SELECT {tests}", [value for _, values in parts for value in values]

    return lambda: bool(_fetch(*statement())[0][0])


def _fetch(sql: str, values: list[Any]) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, values)
        return list(cursor.fetchall())
