"""Getting the data directory and the database ready for a command."""

import os
import secrets
from contextlib import suppress
from tempfile import NamedTemporaryFile

import click
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor

from portal.environment import text
from quotas.common.locks import exclusive


def prepare(*, upgrade: bool = False) -> None:
    """An empty database is set up by whichever command comes first. One in use is upgraded only on request."""
    try:
        _prepare_directory()
    except OSError as error:
        raise click.ClickException(f"cannot write to GPUQUOTA_DATA_DIR: {error}") from error
    try:
        # Even the first look is under the lock: SQLite fails one of two connections that turn on WAL together.
        with exclusive("migrate"):
            _migrate(upgrade)
    except DatabaseError:
        if upgrade or not settings.LET_ALL_THROUGH:  # the way out must start with the database down
            raise
    except (OSError, ImproperlyConfigured) as error:
        raise click.ClickException(f"cannot use the database (see GPUQUOTA_DATABASE_URL): {error}") from error


def _prepare_directory() -> None:
    key_is_ours = not text("SECRET_KEY")
    needs_key = key_is_ours and not settings.SECRET_KEY_FILE.exists()
    if needs_key or settings.EMBEDDED_BROKER or connection.vendor == "sqlite":
        settings.DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
    if settings.EMBEDDED_BROKER:
        settings.BROKER_DIR.mkdir(exist_ok=True)
    if needs_key:
        with NamedTemporaryFile("w", dir=settings.DATA_DIR) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            os.link(draft.name, settings.SECRET_KEY_FILE)  # appears whole, and the first of two racers wins
    if key_is_ours:
        settings.SECRET_KEY = settings.SECRET_KEY_FILE.read_text()  # the settings were read before there was one


def _migrate(upgrade: bool) -> None:
    executor = MigrationExecutor(connection)
    if not executor.migration_plan(executor.loader.graph.leaf_nodes()):
        return
    if not upgrade and any(app == "quotas" for app, _ in executor.loader.applied_migrations):
        raise click.ClickException("the database is from an earlier release; run `gpuquota migrate`")
    call_command("migrate", verbosity=0, skip_checks=True)
