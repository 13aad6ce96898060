import click

from portal.commands.target import Portal, with_portal
from quotas.common.printing import table


@click.command()
@with_portal
def command(portal: Portal) -> None:
    """Print use by model, who is blocked, and what needs attention."""
    overview = portal.overview()
    health = "degraded" if overview["health"]["degraded"] else "healthy"
    click.echo(f"The portal{' of ' + overview['cluster'] if overview['cluster'] else ''} is {health}.\n")
    total = overview["total"] | {"model": "(all)"}
    columns = ["model", "capacity", "running", "free", "waiting"]
    columns += [column for column in ("starting", "unavailable") if total.get(column)]  # an older portal has neither
    click.echo(
        table(" ".join(columns).upper(), [[row[key] for key in columns] for row in (*overview["models"], total)])
    )
    if starting := overview.get("starting"):
        rows = [
            [row["team"] or "(none)", row["pods"], row["gpus"], row["message"] or "not bound yet"] for row in starting
        ]
        click.echo("\nStarting (they hold quota and have no node):\n" + table("TEAM PODS GPUS SCHEDULER", rows))
    if blocked := overview["blocked"]:
        no_refusal = "not refused by the portal; waiting for a node"
        rows = [[row["team"] or "(none)", row["pods"], row["gpus"], row["reason"] or no_refusal] for row in blocked]
        click.echo("\nWaiting:\n" + table("TEAM PODS GPUS REASON", rows))
    if notices := overview["notices"]:
        click.echo("\nNeeds attention:\n" + "\n".join(f"- {notice['text']}" for notice in notices))
