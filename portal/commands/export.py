import click

from portal.commands.target import Portal, with_portal


@click.command()
@with_portal
def command(portal: Portal) -> None:
    """Print the policy document."""
    click.echo(portal.export(), nl=False)
