import click

from portal import storage
from quotas.formats import policy_document
from quotas.services.policy import current_policy


@click.command()
def command() -> None:
    """Print the policy document."""
    storage.prepare()
    click.echo(policy_document.write(current_policy()), nl=False)
