"""The `gpuquota` command."""

from importlib import import_module
from typing import Any

import click
from django.core.exceptions import ValidationError
from django.db import DatabaseError

from portal.commands.target import set_up_django

COMMANDS = (
    "demo",
    "up",
    "apply",
    "export",
    "import",
    "simulate",
    "status",
    "why",
    "doctor",
    "scheduler-config",
    "volcano-config",
    "token",
    "user",
    "uninstall",
    "migrate",
    "make-secret",
    "web",
    "scheduler-api",
    "webhook",
    "keep-webhooks",
    "watch",
    "worker",
    "bench",
    "django",
)
ALSO_REMOTE = ("apply", "export", "status", "why")  # these read the settings only once they know that they run here
STANDALONE = ("import", "simulate")  # these can do with no portal at all


class Commands(click.Group):
    """Imports only the command that runs, since some need the slow-loading Kubernetes client."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name not in ALSO_REMOTE + STANDALONE:
            set_up_django()
        command: click.Command = import_module(f"portal.commands.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ValidationError as error:
            raise click.ClickException(" ".join(error.messages)) from error
        except DatabaseError as error:
            raise click.ClickException(f"the database failed (see GPUQUOTA_DATABASE_URL): {error}") from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="gpu-quota-portal")
def gpuquota() -> None:
    """GPU quotas for teams that share a Kubernetes cluster."""


def main() -> None:
    gpuquota(prog_name="gpuquota")
