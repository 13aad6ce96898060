import sys
from typing import Literal

import click

from portal.commands.target import Portal, with_portal


@click.command()
@click.option(
    "--format",
    "kind",
    type=click.Choice(["yaml", "csv", "xlsx"], case_sensitive=False),
    default="yaml",
    help="csv and xlsx give the quota table, as `import table` reads it.",
)
@with_portal
def command(portal: Portal, kind: Literal["yaml", "csv", "xlsx"]) -> None:
    """Print the policy document, or the quota table."""
    if kind == "xlsx" and sys.stdout.isatty():
        raise click.ClickException("a workbook is not text; send it to a file with > quotas.xlsx")
    click.echo(portal.export() if kind == "yaml" else portal.export_table(kind), nl=False)
