"""What the command does differently when kubectl runs it as a plugin."""

import os
from pathlib import Path
from typing import Any

import click

PLUGIN = "kubectl gpuquota"


def is_plugin() -> bool:
    return click.get_current_context().find_root().info_name == PLUGIN


def default_namespace() -> str:
    """That of kubectl's current context, if it names one. Of several files, the first to set a thing decides it."""
    if not is_plugin():
        return ""
    paths = filter(None, (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep))
    files = [_read(Path(path).expanduser()) for path in paths]
    try:
        current = next((file["current-context"] for file in files if file.get("current-context")), None)
        contexts = (it["context"] for file in files for it in file.get("contexts") or () if it["name"] == current)
        return next((str(context.get("namespace") or "") for context in contexts), "")
    except (AttributeError, KeyError, TypeError) as error:
        raise click.ClickException("the kubeconfig's contexts cannot be read; give the namespace with -n") from error


def _read(path: Path) -> Any:
    import yaml

    try:
        return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, yaml.YAMLError) as error:  # its text may quote a key or a token
        raise click.ClickException(f"the kubeconfig {path} cannot be read; give the namespace with -n") from error
