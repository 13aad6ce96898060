from pathlib import Path

import click

from portal import storage
from portal.commands.common import kubeconfig_option
from quotas.kube.client import Cluster, ClusterError
from quotas.kube.formats.webhooks import WEBHOOKS_NAME
from quotas.kube.uninstall import uninstall


@click.command()
@kubeconfig_option
@click.option("--webhooks", default=WEBHOOKS_NAME, show_default=True, help="The name of the webhook configurations.")
def command(kubeconfig: Path | None, webhooks: str) -> None:
    """Remove all that the portal wrote to the cluster. The database stays."""
    storage.prepare()
    try:
        with Cluster.connect(kubeconfig) as cluster:
            for line in uninstall(cluster, webhooks):
                click.echo(line)
    except ClusterError as error:
        raise click.ClickException(f"{error}\nRun the command again to remove the rest.") from error
    click.echo("Done. A scheduler that stays must stop calling the extender, or its GPU pods wait.")
