import getpass
from pathlib import Path

import click

from quotas.audit.models import Via
from quotas.audit.services import Actor

kubeconfig_option = click.option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    envvar="GPUQUOTA_KUBECONFIG",
    help="The cluster to use. Not needed in a pod.",
)


def local_actor() -> Actor:
    try:
        return Actor(getpass.getuser(), Via.COMMAND)
    except (KeyError, OSError):  # a container's user often has no name
        return Actor("unknown", Via.COMMAND)
