from datetime import timedelta

import click
from django.db import transaction
from django.utils import timezone

from portal import storage
from portal.commands.common import local_actor
from quotas.accounts import services as people
from quotas.accounts import tokens

MAX_DAYS = 3650


@click.group()
def command() -> None:
    """API tokens."""


@command.command()
@click.option("--admin", metavar="NAME", required=True, help="The administrator, who is created if need be.")
@click.option("--name", default="command line", show_default=True, help="What the token is for.")
@click.option("--read-only", is_flag=True, help="It can read everything and make dry runs of a document.")
@click.option("--days", metavar="N", type=click.IntRange(1, MAX_DAYS), help="Days until it expires. By default, never.")
def create(admin: str, name: str, read_only: bool, days: int | None) -> None:
    """Print a new API token. It cannot be shown again."""
    storage.prepare()
    expires_at = timezone.now() + timedelta(days=days) if days else None
    with transaction.atomic():  # a refused token leaves no new administrator behind
        user = people.save_admin(admin, local_actor())
        _, secret = tokens.issue(user, name, local_actor(), read_only=read_only, expires_at=expires_at)
    click.echo(secret)
