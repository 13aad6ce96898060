from pathlib import Path

import click

from portal import storage
from portal.commands.common import kubeconfig_option
from portal.supervisor import stop_signal
from quotas.cluster import watcher


@click.command()
@kubeconfig_option
def command(kubeconfig: Path | None) -> None:
    """Run only the watcher. Of several, one leads and the others stand by."""
    storage.prepare()
    watcher.run(kubeconfig, stop_signal())
