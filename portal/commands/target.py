"""The portal that a command speaks to: this machine's, or one behind --server."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from portal.commands.protocol import Json, Portal

__all__ = ["Json", "Portal", "set_up_django", "with_portal"]


def with_portal(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --server and --token, and passes the portal first."""

    @click.option("--server", metavar="URL", envvar="GPUQUOTA_SERVER", show_envvar=True, help="A portal elsewhere.")
    @click.option("--token", metavar="TOKEN", envvar="GPUQUOTA_TOKEN", show_envvar=True, help="An API token for it.")
    @wraps(command)
    def run(server: str | None, token: str | None, **options: Any) -> None:
        command(_choose(server, token), **options)

    return run


def set_up_django() -> None:
    import django
    from django.core.exceptions import ImproperlyConfigured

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
