import click

from portal import storage


@click.command()
def command() -> None:
    """Create or upgrade the database."""
    storage.prepare(upgrade=True)
