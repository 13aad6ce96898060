import click

from portal.commands.target import Json, Portal, with_portal
from portal.commands.terminal import all_pages, by_name, output_option, print_json, print_table


@click.command()
@click.option("--model", default="", metavar="MODEL", help="Nodes with this GPU model.")
@click.option("--pool", default="", metavar="POOL", help="Nodes in this pool.")
@click.option("--team", default="", metavar="TEAM", help="Nodes where this team or those beneath it run pods.")
@click.option("--free", is_flag=True, help="Nodes with a free GPU.")
@output_option
@with_portal
def command(portal: Portal, free: bool, output: str, **filters: str) -> None:
    """List GPU nodes, with what is free and who uses the rest."""
    query = filters | {"show": "free" if free else ""}
    nodes = all_pages(portal.nodes, query)
    if output == "json":
        print_json(nodes)
    elif not nodes["results"]:
        click.echo("No node matches." if any(query.values()) else "No node has GPUs.", err=True)
    else:
        print_table("NAME STATUS MODEL GPUS FREE POOLS USED-BY", map(_row, nodes["results"]))


def _row(node: Json) -> list[str | float | None]:
    users = {"(hidden)" if it["hidden"] else it["team"] or "(none)": it["gpus"] for it in node["shares"]}
    status = ("Ready" if node["ready"] else "NotReady") + (",SchedulingDisabled" if node.get("cordoned") else "")
    models, pools = ",".join(node["gpus_by_model"]), ",".join(node["pools"])
    return [node["name"], status, models, node["gpus"], node["free"], pools, by_name(users)]
