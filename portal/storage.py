"""Getting the data directory and the database ready for a command."""

import os
import secrets
from contextlib import suppress
from tempfile import NamedTemporaryFile

import click
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from quotas.services.locks import exclusive


def prepare(*, upgrade: bool = False) -> None:
    """An empty database is set up by whichever command comes first. One in use is upgraded only on request."""
    try:
        _prepare_directory()
    except OSError as error:
        raise click.ClickException(f"cannot write to GPUQUOTA_DATA_DIR: {error}") from error
    if _is_behind():
        with exclusive("migrate"):
            if upgrade or not _is_set_up():
                call_command("migrate", verbosity=0, skip_checks=True)
            elif _is_behind():
                raise click.ClickException("the database is from an earlier release; run `gpuquota migrate`")


def _prepare_directory() -> None:
    needs_key = not os.environ.get("GPUQUOTA_SECRET_KEY") and not settings.SECRET_KEY_FILE.exists()
    if needs_key or settings.EMBEDDED_BROKER or connection.vendor == "sqlite":
        settings.DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
    if settings.EMBEDDED_BROKER:
        settings.BROKER_DIR.mkdir(exist_ok=True)
    if needs_key:
        with NamedTemporaryFile("w", dir=settings.DATA_DIR) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            os.link(draft.name, settings.SECRET_KEY_FILE)  # appears whole, and the first of two racers wins


def _is_behind() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _is_set_up() -> bool:
    return any(app == "quotas" for app, _ in MigrationExecutor(connection).loader.applied_migrations)
