import click

from portal import storage
from portal.commands.common import local_actor
from quotas.services import people, tokens


@click.group()
def command() -> None:
    """API tokens."""


@command.command()
@click.option("--admin", metavar="NAME", required=True, help="The administrator, who is created if need be.")
def create(admin: str) -> None:
    """Print a new API token. It cannot be shown again."""
    storage.prepare()
    _, secret = tokens.issue(people.save_admin(admin, local_actor()), "command line", local_actor())
    click.echo(secret)
