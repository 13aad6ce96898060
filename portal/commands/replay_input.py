"""The files of a replay, for the commands that read them."""

import click

from quotas.common import yaml_text
from quotas.policy import checks
from quotas.policy import document as policy_document
from quotas.policy.patches import merge
from quotas.policy.spec import InvalidPolicyError, Policy


def read_file(name: str, limit: int) -> bytes:
    try:
        with click.open_file(name, "rb") as stream:
            return bytes(stream.read(limit + 1))
    except OSError as error:
        raise click.FileError(name, error.strerror) from error


def merged_policy(policy: Policy, name: str) -> Policy:
    try:
        with policy_document.read(read_file(name, yaml_text.MAX_BYTES), lambda: policy) as patch:
            checks.validate(merged := merge(policy, patch))
    except InvalidPolicyError as error:
        raise click.ClickException("\n       ".join(f"{name}: {problem}" for problem in error.problems)) from error
    return merged
