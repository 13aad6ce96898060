import re
from collections.abc import Iterator

import click

from portal.commands.target import Json, Portal, with_portal
from quotas.common.printing import counted, in_gpus, number, table

_NAME = "[a-z0-9][-a-z0-9.]*"
_STATES = {
    "waiting": "is waiting for {gpus}",
    "held": "is admitted and holds quota for {gpus}, but is not bound to a node yet",
    "running": "is running on {node} with {gpus}",
    "ended": "has ended",
}


@click.command()
@click.argument("pod", metavar="NAMESPACE/POD")
@with_portal
def command(portal: Portal, pod: str) -> None:
    """Say why a GPU pod waits, and what would let it start."""
    if not re.fullmatch(f"{_NAME}/{_NAME}", pod):
        raise click.UsageError("Name the pod as NAMESPACE/POD, such as vision/train-0.")
    found = portal.pod(*pod.split("/"))
    state = _STATES.get(found["state"], "is {state}").format_map(found | {"gpus": in_gpus(found["gpus"])})
    click.echo(f"{pod} ({'team ' + found['team'] if found['team'] else 'no team'}) {state}.")
    if found["bypassed"]:
        click.echo("It bypassed the portal: it got a node without being admitted. It still counts against quota.")
    if found["would_refuse"]:
        click.echo(f"It would have been refused: {found['would_refuse']}")
    if found["explanation"]:
        click.echo("\n".join(_explained(found["explanation"])))
    if note := found.get("gang_note"):  # an older portal has no such key
        click.echo(f"Note: {note}")


def _explained(explanation: Json) -> Iterator[str]:
    yield f"Reason: {explanation['reason']}"
    if explanation["place"]:
        yield f"Position in the queue: {explanation['place']} of {explanation['line_length']}"
    if likely := explanation.get("expected_start"):
        earliest, latest = explanation["earliest_start"], explanation["latest_start"]
        spread = "" if earliest == latest else f", probably from {earliest}" + (f" to {latest}" if latest else " on")
        yield f"Estimated start: {likely}{spread}"
    yield f"Advice: {explanation['advice']}"
    for option in explanation["options"]:
        room = option["room"]
        nodes = f"{counted(room['nodes'], 'usable node')}, at most {number(room['most_free'])} free on one"
        yield f"\nOn {option['model']}: {option['refusal']['text'] if option['refusal'] else 'quota has room'}; {nodes}"
        columns = ("team", "model", "limit", "used", "reserved", "needed", "short")
        rows = [[row[column] for column in columns] for row in option["ceilings"]]
        if rows and (option["possible"] or any(row["short"] for row in option["ceilings"])):
            yield table(" ".join(columns).upper(), rows)
