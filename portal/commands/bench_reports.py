import click

from portal import storage
from quotas.bench import crowd, reports
from quotas.sandbox.errors import SandboxError
from quotas.sandbox.portal import Portal
from quotas.sandbox.processes import answers, wait_until_ready
from quotas.sandbox.workspace import workspace


@click.command("reports")
@click.option("--pods", type=click.IntRange(100, 10_000_000), default=1_000_000, show_default=True)
@click.option("--teams", type=click.IntRange(1, 5000), default=200, show_default=True)
@click.option("--rounds", type=click.IntRange(1, 1000), default=5, show_default=True, help="Calls for each report.")
@click.option("--database-url", help="An empty database to run on.  [default: a temporary SQLite file]")
def measure(pods: int, teams: int, rounds: int, database_url: str | None) -> None:
    """Time reports over HTTP on a made-up year of pods, and check their sum."""
    try:
        with workspace("bench") as directory:
            portal = Portal(directory, directory / "no-cluster", {"GPUQUOTA_DATABASE_URL": database_url or ""})
            click.echo(f"Storing a year of {pods:,} pods in {teams:,} teams...", err=True)
            gpu_hours, *remarks = portal.output("bench", "fill-year", str(pods), str(teams)).splitlines()
            click.echo("\n".join(remarks))
            token = portal.output("token", "create", "--admin", "admin").strip()
            try:
                web = portal.spawn("web", f"--port={portal.port}")
                wait_until_ready(web, directory / "web.log", lambda: answers(f"{portal.url}/healthz"))
                for line in reports.time_reports(portal.url, token, rounds, float(gpu_hours)):
                    click.echo(line)
            finally:
                portal.stop()
    except SandboxError as error:
        raise click.ClickException(str(error)) from error


@click.command("fill-year", hidden=True)
@click.argument("pods", type=int)
@click.argument("teams", type=int)
def fill(pods: int, teams: int) -> None:
    """A process has one database, so `reports` fills that of the portal under test through this."""
    storage.prepare()
    if crowd.would_overwrite():
        raise click.ClickException("the database is not empty")
    click.echo(reports.fill(pods, teams))
    for line in reports.time_upkeep():
        click.echo(line)
