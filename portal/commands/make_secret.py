import re
from pathlib import Path

import click
from django.conf import settings

from portal.commands.common import kubeconfig_option
from quotas.kube import generated_secret
from quotas.kube.client import Cluster, ClusterError


@click.command()
@kubeconfig_option
@click.argument("name")
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
def command(kubeconfig: Path | None, name: str, keys: tuple[str, ...]) -> None:
    """Give a Secret a random value for each key that it lacks. Needs no database."""
    if not re.fullmatch("[a-z0-9][-a-z0-9.]*", name):
        raise click.ClickException(f"{name!r} is not the name of a Secret")
    try:
        with Cluster.connect(kubeconfig) as cluster:
            made = generated_secret.fill(cluster, settings.NAMESPACE, name, keys)
    except ClusterError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"Secret {settings.NAMESPACE}/{name}: {'generated ' + ', '.join(made) if made else 'nothing to add'}.")
