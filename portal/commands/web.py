import click

from portal import servers, storage


@click.command()
@servers.options(servers.WEB_PORT)
def command(host: str, port: int, workers: int) -> None:
    """Run only the pages and the REST API."""
    storage.prepare()
    servers.become(servers.web(host, port, workers))
