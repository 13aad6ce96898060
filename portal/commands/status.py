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
    columns = ("model", "capacity", "running", "free", "waiting")
    models = [*overview["models"], overview["total"] | {"model": "(all)"}]
    click.echo(table(" ".join(columns).upper(), [[row[column] for column in columns] for row in models]))
    if blocked := overview["blocked"]:
        no_refusal = "not refused by the portal; waiting for a node"
        rows = [[row["team"] or "(none)", row["pods"], row["gpus"], row["reason"] or no_refusal] for row in blocked]
        click.echo("\nWaiting:\n" + table("TEAM PODS GPUS REASON", rows))
    if notices := overview["notices"]:
        click.echo("\nNeeds attention:\n" + "\n".join(f"- {notice['text']}" for notice in notices))
