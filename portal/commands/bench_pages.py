import secrets

import click

from portal import storage
from quotas.bench import crowd
from quotas.bench.pages import time_pages
from quotas.sandbox.errors import SandboxError
from quotas.sandbox.portal import Portal
from quotas.sandbox.processes import answers, wait_until_ready
from quotas.sandbox.workspace import workspace

LOGIN = "admin"


@click.command()
@click.option("--teams", type=click.IntRange(10, 5000), default=1000, show_default=True)
@click.option("--nodes", type=click.IntRange(4, 20_000), default=5000, show_default=True)
@click.option("--workloads", type=click.IntRange(40, 1_000_000), default=50_000, show_default=True)
@click.option("--rounds", type=click.IntRange(1, 1000), default=10, show_default=True, help="Calls for each page.")
@click.option("--database-url", help="An empty database to run on.  [default: a temporary SQLite file]")
def pages(teams: int, nodes: int, workloads: int, rounds: int, database_url: str | None) -> None:
    """Time every page over HTTP, as an administrator of a made-up organisation."""
    try:
        with workspace("bench") as directory:
            portal = Portal(directory, directory / "no-cluster", {"GPUQUOTA_DATABASE_URL": database_url or ""})
            password = secrets.token_hex(8)
            click.echo(f"Storing {teams:,} teams, {nodes:,} nodes and {workloads:,} workloads...", err=True)
            portal.output("bench", "fill", str(teams), str(nodes), str(workloads))
            portal.output("user", "create", "--admin", LOGIN, "--password-stdin", input=password)
            try:
                web = portal.spawn("web", f"--port={portal.port}")
                wait_until_ready(web, directory / "web.log", lambda: answers(f"{portal.url}/healthz"))
                click.echo(" median  slowest  (ms)")
                for timing in time_pages(portal.url, LOGIN, password, rounds):
                    click.echo(f"{timing.median * 1000:7.0f}  {timing.slowest * 1000:7.0f}  {timing.page}")
            finally:
                portal.stop()
    except SandboxError as error:
        raise click.ClickException(str(error)) from error


@click.command(hidden=True)
@click.argument("size", type=int, nargs=3)
def fill(size: tuple[int, int, int]) -> None:
    """A process has one database, so `pages` fills that of the portal under test through this."""
    storage.prepare()
    if crowd.would_overwrite():
        raise click.ClickException("the database is not empty")
    crowd.fill(crowd.Size(*size))
