from pathlib import Path
from threading import Event, Thread

import click

from portal import servers, storage
from portal.commands.common import kubeconfig_option
from portal.supervisor import supervise
from quotas.kube import webhooks


@click.command()
@servers.options(servers.WEBHOOK_PORT)
@kubeconfig_option
@click.option(
    "--cert-dir", type=click.Path(file_okay=False, path_type=Path), required=True, help="Holds tls.crt and tls.key."
)
@click.option("--own-certificate", metavar="NAME", help="Keep one in this Secret, and in the configurations so named.")
@click.option("--service", help="With --own-certificate: the Service by which the API server calls.")
def command(
    host: str, port: int, workers: int, kubeconfig: Path | None, cert_dir: Path, own_certificate: str, service: str
) -> None:
    """Run only the admission webhooks, over TLS. A changed certificate is used at once."""
    if bool(own_certificate) != bool(service):
        raise click.ClickException("--own-certificate and --service go together")
    storage.prepare()
    server = servers.webhook(host, port, cert_dir, workers)
    if not own_certificate:
        if missing := [name for name in (webhooks.CERTIFICATE, webhooks.KEY) if not (cert_dir / name).is_file()]:
            raise click.ClickException(f"--cert-dir: there is no {' or '.join(missing)} in {cert_dir}")
        servers.become(server)
    ready = Event()
    arguments = (kubeconfig, own_certificate, service, cert_dir, ready)
    Thread(target=webhooks.keep_certificate, args=arguments, daemon=True).start()
    ready.wait()
    supervise({"webhook server": server}, started=lambda: None)
