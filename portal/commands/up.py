import os
import sys
import time
from pathlib import Path

import click
from django.conf import settings
from django.db import connection

from portal import servers, storage
from portal.commands.common import kubeconfig_option
from portal.supervisor import supervise
from quotas.cluster.client import Cluster, ClusterError
from quotas.models import User

PORT_PATIENCE_SECONDS = 5  # a previous run may still be stopping


@click.command()
@kubeconfig_option
@click.option("--port", type=servers.PORT, default=servers.WEB_PORT, show_default=True, help="Pages and REST API.")
@click.option("--extender-port", type=servers.PORT, default=servers.EXTENDER_PORT, show_default=True)
@click.option("--host", default=servers.LOOPBACK, show_default=True, help="Address for the pages and REST API.")
@click.option("--extender-host", default=servers.LOOPBACK, show_default=True, help="Address for the extender.")
def command(kubeconfig: Path | None, port: int, extender_port: int, host: str, extender_host: str) -> None:
    """Migrate, then run the whole portal against a cluster."""
    if port == extender_port:
        raise click.ClickException("--port and --extender-port must differ")
    _check_cluster(kubeconfig)
    _check_port("--port", host, port)
    _check_port("--extender-port", extender_host, extender_port)
    storage.prepare(upgrade=True)
    lines = [
        f"Portal:   http://{servers.address(host, port)}/",
        f"Extender: http://{servers.address(extender_host, extender_port)}/scheduler",
        f"Data:     {settings.DATA_DIR}",
    ]
    admins = User.objects.filter(role="admin").exclude(password__startswith="!")
    if settings.LOCAL_LOGIN and not settings.OIDC_ISSUER and not admins.exists():
        lines.append("To sign in, first run: gpuquota user create --admin NAME")
    if extender_host != servers.LOOPBACK and not settings.EXTENDER_TOKEN:
        lines.append("Anyone who reaches the extender can take holds. Set GPUQUOTA_EXTENDER_TOKEN.")
    connection.close()
    if kubeconfig:
        os.environ["GPUQUOTA_KUBECONFIG"] = str(kubeconfig)
    gpuquota = [sys.executable, "-P", "-m", "portal"]
    commands = {
        "scheduler API": servers.scheduler_api(extender_host, extender_port),
        "watcher": [*gpuquota, "watch"],
        "web server": servers.web(host, port),
        "worker": [*gpuquota, "worker", "--beat"],
    }
    supervise(commands, started=lambda: click.echo("\n".join(lines)))


def _check_cluster(kubeconfig: Path | None) -> None:
    try:
        cluster = Cluster.connect(kubeconfig)
    except ClusterError as error:
        raise click.ClickException(str(error)) from error
    with cluster:
        try:
            cluster.get("/api/v1/namespaces", limit=1)
        except ClusterError as error:
            click.echo(f"Warning: GPU pods wait until the cluster can be read: {error}", err=True)


def _check_port(option: str, host: str, port: int) -> None:
    deadline = time.monotonic() + PORT_PATIENCE_SECONDS
    while error := servers.listen_error(host, port):
        if time.monotonic() > deadline:
            raise click.ClickException(f"cannot listen on {servers.address(host, port)} ({option}): {error.strerror}")
        time.sleep(0.2)
