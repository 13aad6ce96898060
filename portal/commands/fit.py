from collections.abc import Iterator
from typing import BinaryIO

import click

from portal.commands import kubectl
from portal.commands.target import Json, Portal, with_portal
from portal.commands.terminal import InputFile, output_option, print_json, print_lines
from quotas.common.printing import counted, in_gpus, some

MOST_READ = 8 * 2**20  # far above the portal's limit, which it states itself
EXIT_CODES = {"yes": 0, "partly": 3, "later": 3, "never": 4}


@click.command()
@click.option("-f", "--file", type=InputFile("rb"), required=True, help="A manifest, or - for standard input.")
@click.option("--team", default="", metavar="TEAM", help="The team that would run it, if its namespace does not say.")
@click.option("-n", "--namespace", default="", metavar="NAME", help="For the objects that name none.")
@output_option
@with_portal
def command(portal: Portal, file: BinaryIO, team: str, namespace: str, output: str) -> None:
    """Say whether the jobs in a manifest would start now. Nothing is submitted.

    Exits with 0 if all would start now, with 3 if one would wait, and with 4 if one could never start.
    """
    if len(manifest := file.read(MOST_READ + 1)) > MOST_READ:
        raise click.ClickException(f"{file.name} is larger than {MOST_READ // 2**20} MiB")
    fit = portal.fit(manifest, {"team": team, "namespace": namespace or ("" if team else kubectl.default_namespace())})
    if output == "json":
        print_json(fit)
    else:
        print_lines(_described(fit))
    verdicts = (it["verdict"] if it.get("is_possible", True) else "never" for it in (fit, *fit.get("jobs", ())))
    click.get_current_context().exit(max(EXIT_CODES[verdict] for verdict in verdicts))


def _described(fit: Json) -> Iterator[str]:
    for job in fit.get("jobs", ()):
        yield from _job(job)
    if "jobs" not in fit:  # an older portal
        yield f"{fit['verdict']}: {fit['starting_pods']} of {counted(fit['pods'], 'pod')} could start now."
        yield from (f"  On {option['model']}: {option['advice']}" for option in fit["options"])
    yield from (f"Note: {note}" for note in fit.get("notes", ()))


def _job(job: Json) -> Iterator[str]:
    name = "/".join(filter(None, [job["kind"].lower(), job["name"]]))
    size = f"{counted(job['pods'], 'pod')}, {in_gpus(job['gpus'])}{', a gang' if job['is_gang'] else ''}"
    yield f"{name} (team {job['team']}; {size}): {job['verdict']}"
    yield f"  {job['summary']}"
    facts = {
        "Nodes": some(job["nodes"]),
        "Evicts": _victims(job),
        "Reason": job["reason"],
        "Position in the queue": job["place"],
        "Estimated start": job["expected_start"],
        "Advice": job["advice"],
    }
    yield from (f"  {label}: {fact}" for label, fact in facts.items() if fact)


def _victims(job: Json) -> str:
    named = [f"{pod['namespace']}/{pod['name']}" for pod in job["evictions"]]
    hidden = job["evicted_pods"] - len(named)
    return "; ".join(filter(None, [some(named), f"{counted(hidden, 'pod')} of other teams" if hidden else ""]))
