import sys
from collections.abc import Iterator
from pathlib import Path

import click

from quotas.formats import importers
from quotas.formats.importers.common import MAX_BYTES, BadInputError, File

SUFFIXES = (".yaml", ".yml", ".json")


@click.command()
@click.argument("format_name", metavar="FORMAT", type=click.Choice(list(importers.FORMATS), case_sensitive=False))
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
def command(format_name: str, paths: tuple[str, ...]) -> None:
    """Print a policy document made from another system's quotas.

    FORMAT is resourcequota, kueue, volcano, elasticquota, gpu-admission or crane. Each FILE is YAML or JSON, a
    directory of such files, or - for standard input. What has no equivalent here is listed on standard error.
    """
    try:
        imported = importers.convert(format_name, (file for path in paths for file in _files(path)))
    except BadInputError as error:
        raise click.ClickException(str(error)) from error
    except OSError as error:
        raise click.FileError(error.filename or "<stdin>", error.strerror) from error
    for note in imported.notes:
        click.echo(f"Note: {note}", err=True)
    click.echo(imported.document, nl=False)


def _files(name: str) -> Iterator[File]:
    if name == "-":
        yield File("<stdin>", sys.stdin.buffer.read(MAX_BYTES + 1))
        return
    for path in _within(Path(name)) if Path(name).is_dir() else [Path(name)]:
        with path.open("rb") as stream:
            yield File(str(path), stream.read(MAX_BYTES + 1))


def _within(directory: Path) -> Iterator[Path]:
    """Unlike a glob, this fails on a directory that cannot be read."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _within(path)
        elif path.suffix.lower() in SUFFIXES:
            yield path
