import click

from portal import storage
from quotas.services import people


@click.group()
def command() -> None:
    """API tokens."""


@command.command()
@click.option("--admin", metavar="NAME", required=True, help="The administrator, who is created if need be.")
def create(admin: str) -> None:
    """Print a new API token. It cannot be shown again."""
    storage.prepare()
    click.echo(people.create_token(people.save_admin(admin)))
