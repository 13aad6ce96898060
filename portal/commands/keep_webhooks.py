from pathlib import Path

import click
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from portal.commands.common import kubeconfig_option
from quotas.kube import webhooks
from quotas.kube.client import Cluster, ClusterError


@click.command()
@kubeconfig_option
@click.argument("name")
@click.option("--once", is_flag=True, help="Do it once and exit, instead of every ten seconds.")
def command(kubeconfig: Path | None, name: str, once: bool) -> None:
    """Keep the webhooks that take holds in a ValidatingWebhookConfiguration. Needs no database.

    `up` and `webhook --own-certificate` do this themselves.
    """
    try:
        settings.SECRET_KEY  # noqa: B018
    except ImproperlyConfigured:
        raise click.ClickException("set GPUQUOTA_SECRET_KEY or GPUQUOTA_DATA_DIR as for the webhook server") from None
    if not once:
        webhooks.keep_holding_webhooks(kubeconfig, name)
    try:
        with Cluster.connect(kubeconfig) as cluster:
            if not webhooks.settle_holding_webhooks(cluster, name):
                raise click.ClickException(f"no ValidatingWebhookConfiguration {name} has a webhook of the portal")
    except ClusterError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"ValidatingWebhookConfiguration {name} has the webhooks that take holds.")
