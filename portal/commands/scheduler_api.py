import click

from portal import servers, storage


@click.command()
@servers.options(servers.EXTENDER_PORT)
def command(host: str, port: int, workers: int) -> None:
    """Run only the scheduler extender."""
    storage.prepare()
    servers.become(servers.scheduler_api(host, port, workers))
