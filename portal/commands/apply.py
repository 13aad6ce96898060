from typing import BinaryIO, NoReturn

import click

from portal import storage
from portal.commands.common import local_actor
from quotas.formats import policy_document, yaml_text
from quotas.rules.policy import InvalidPolicyError
from quotas.services import policy


class _File(click.File):
    def fail(self, message: str, *_: object, **__: object) -> NoReturn:
        raise click.ClickException(message)  # exit 1, like every other fault in the input


@click.command()
@click.option("-f", "--file", type=_File("rb"), required=True, help="The policy document, or - for standard input.")
@click.option("--dry-run", is_flag=True, help="Print the difference and change nothing.")
@click.option("--prune", is_flag=True, help="Also remove what a document created and this one lacks.")
@click.option("--allow-evictions", is_flag=True, help="Confirm new NoExecute taints.")
def command(file: BinaryIO, dry_run: bool, prune: bool, allow_evictions: bool) -> None:
    """Apply a policy document, all of it or nothing."""
    try:
        with policy_document.read(file.read(yaml_text.MAX_BYTES + 1)) as patch:
            storage.prepare()
            outcome = policy.apply_document(
                patch, actor=local_actor(), prune=prune, dry_run=dry_run, allow_evictions=allow_evictions
            )
    except InvalidPolicyError as error:
        name = getattr(file, "name", "<stdin>")
        lines = [f"{name}: {problem}" for problem in error.problems]
        raise click.ClickException("\n       ".join([*lines, "Nothing was changed."])) from error
    for change in outcome.changes:
        click.echo("\n".join(policy_document.describe(change)))
    for warning in outcome.warnings:
        click.echo(f"Warning: {warning}", err=True)
    count = f"{len(outcome.changes)} change{'s' if len(outcome.changes) > 1 else ''}"
    click.echo(
        "No changes." if not outcome.changes else f"Dry run: {count} not applied." if dry_run else f"Applied {count}."
    )
