"""The portal that a command speaks to: this machine's, or one behind --server. Both answer in the API's shapes."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, Protocol

import click
import django
from django.core.exceptions import ImproperlyConfigured

Json = dict[str, Any]


class Portal(Protocol):
    def apply(self, document: bytes, *, source: str, **flags: bool) -> Json: ...

    def export(self) -> str: ...

    def export_table(self, kind: Literal["csv", "xlsx"]) -> bytes: ...

    def overview(self) -> Json: ...

    def pod(self, namespace: str, name: str) -> Json: ...


def with_portal(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --server and --token, and passes the portal first."""

    @click.option("--server", metavar="URL", envvar="GPUQUOTA_SERVER", show_envvar=True, help="A portal elsewhere.")
    @click.option("--token", metavar="TOKEN", envvar="GPUQUOTA_TOKEN", show_envvar=True, help="An API token for it.")
    @wraps(command)
    def run(server: str | None, token: str | None, **options: Any) -> None:
        command(_choose(server, token), **options)

    return run


def set_up_django() -> None:
    try:
        django.setup()
    except ImproperlyConfigured as error:
        raise click.ClickException(str(error)) from error


def _choose(server: str | None, token: str | None) -> Portal:
    """Each is imported only if chosen, so that a laptop needs neither settings nor a database."""
    if server is not None:
        from portal.commands.remote import RemotePortal

        return RemotePortal(server, token or "")
    if click.get_current_context().get_parameter_source("token") == click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("--token needs --server or GPUQUOTA_SERVER.")
    set_up_django()
    from portal.commands.local import LocalPortal

    return LocalPortal()
