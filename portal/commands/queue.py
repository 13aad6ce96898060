import click

from portal.commands.target import Json, Portal, with_portal
from portal.commands.terminal import PAGE_SIZE, all_pages, between, output_option, print_json, print_table


@click.command()
@click.option("--mine", is_flag=True, help="Jobs labelled with your login, and your teams' jobs that name nobody.")
@click.option("--team", default="", metavar="TEAM", help="Jobs of this team and those beneath it.")
@click.option("-n", "--namespace", default="", metavar="NAME", help="Jobs in this namespace.")
@click.option("--state", type=click.Choice(["waiting", "starting", "running"]), help="Jobs in this state.")
@click.option("--limit", type=click.IntRange(0), metavar="N", help=f"0 is all. By default {PAGE_SIZE}, or all in JSON.")
@output_option
@with_portal
def command(portal: Portal, mine: bool, limit: int | None, output: str, **filters: str | None) -> None:
    """List jobs in the order of the queue, with why they wait and until when."""
    query = {name: value for name, value in filters.items() if value} | ({"mine": "true"} if mine else {})
    queue = all_pages(portal.queue, query, PAGE_SIZE if limit is None and output == "text" else limit or 0)
    if output == "json":
        print_json(queue)
    elif not queue["results"]:
        click.echo("No job matches." if query else "No job waits or runs.", err=True)
    else:
        heads = "NAMESPACE JOB TEAM GPUS PODS STATE PLACE STARTS-IN AGE REASON"
        print_table(heads, (_row(job, queue["now"]) for job in queue["results"]))
        if (rest := queue["count"] - len(queue["results"])) > 0:
            click.echo(f"And {rest:,} more. --limit 0 lists all.", err=True)


def _row(job: Json, now: str) -> list[str | float | None]:
    unknown = "unknown" if job["state"] == "waiting" else None
    return [
        job["namespace"],
        "(hidden)" if job["hidden"] else f"{job['kind'].lower()}/{job['name']}",
        job["team"],
        job["gpus"],
        f"{job['running_pods']}/{job['pods']}",
        job["state"],
        job["place"] and f"{job['place']}/{job['line_length']}",
        between(now, job["expected_start"]) if job["expected_start"] else unknown,
        between(job["created_at"], now),
        job["reason"],
    ]
