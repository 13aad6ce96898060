"""What a command may ask of a portal. The answers have the shapes of the REST API."""

from typing import Any, Literal, Protocol

import click

Json = dict[str, Any]


class NotFoundError(click.ClickException):
    pass


class Portal(Protocol):
    def apply(self, document: bytes, *, source: str, **flags: bool | str) -> Json: ...

    def export(self) -> str: ...

    def export_table(self, kind: Literal["csv", "xlsx"]) -> bytes: ...

    def overview(self) -> Json: ...

    def pod(self, namespace: str, name: str) -> Json: ...

    def queue(self, query: dict[str, str]) -> Json:
        """One page, like the next."""

    def nodes(self, query: dict[str, str]) -> Json: ...

    def fit(self, manifest: bytes, options: dict[str, str]) -> Json: ...
