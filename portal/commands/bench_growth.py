import click
import msgspec

from portal import storage
from quotas.bench import crowd, gang_life, namespaces
from quotas.kube.client import ClusterError
from quotas.sandbox.errors import SandboxError
from quotas.sandbox.portal import Portal
from quotas.sandbox.workspace import workspace

MEMBERS = click.IntRange(2, gang_life.LARGEST)
TEAMS = click.IntRange(3, 5000)
MOST_NEW_NAMESPACES = 60


@click.command()
@click.option("--members", type=(MEMBERS, MEMBERS), default=(32, 1024), show_default=True, help="Two sizes of gang.")
@click.option("--teams", type=(TEAMS, TEAMS), default=(100, 1000), show_default=True, help="Two numbers of teams.")
@click.option("--only", type=click.Choice(["gangs", "namespaces"]))
def growth(members: tuple[int, int], teams: tuple[int, int], only: str | None) -> None:
    """Compare the CPU time for a member of a small and a large gang, and for a namespace with few and many teams."""
    for name, (small, large) in (("--members", members), ("--teams", teams)):
        if small >= large:
            raise click.BadParameter("the first number must be less than the second", param_hint=name)
    try:
        with workspace("bench") as directory:
            if only != "namespaces":
                _heading("For each member of a gang of", members)
                for number, route in enumerate(gang_life.ROUTES):
                    portal = Portal(directory / f"gangs-{number}", directory / "no-cluster")
                    answer = portal.output("bench", "play-gangs", str(number), *map(str, members))
                    few, many = msgspec.json.decode(answer, type=list[dict[str, float]])
                    _row(str(route).capitalize(), sum(few.values()), sum(many.values()))
                    for stage in few:
                        _row(f"  {stage}", few[stage], many[stage])
            if only != "gangs":
                _heading("With this many teams", teams)
                low, high = namespaces.measure(directory, teams, min(teams[0], MOST_NEW_NAMESPACES))
                for label, costs in (("for each new namespace", 0), ("for each idle second", 1)):
                    for process, *pair in zip(namespaces.Cost._fields, low[costs], high[costs], strict=True):
                        _row(f"{process.capitalize()}, {label}", *pair)
    except (SandboxError, ClusterError) as error:
        raise click.ClickException(str(error)) from error


@click.command("play-gangs", hidden=True)
@click.argument("route", type=click.IntRange(0, len(gang_life.ROUTES) - 1))
@click.argument("sizes", type=MEMBERS, nargs=2)
def play_gangs(route: int, sizes: tuple[int, int]) -> None:
    """A process has one database, so `growth` plays on that of the portal under test through this."""
    storage.prepare()
    if crowd.would_overwrite():
        raise click.ClickException("the database is not empty")
    click.echo(msgspec.json.encode(gang_life.cpu_per_member(gang_life.ROUTES[route], *sizes)))


def _heading(label: str, sizes: tuple[int, int]) -> None:
    click.echo(f"\n{label + ', ms of CPU':<42}{sizes[0]:>8,}{sizes[1]:>8,}{'Ratio':>8}")


def _row(label: str, small: float, large: float) -> None:
    ratio = f"{large / small:.2f}" if small else "-"
    click.echo(f"{label:<42}{small * 1000:>8.1f}{large * 1000:>8.1f}{ratio:>8}")
