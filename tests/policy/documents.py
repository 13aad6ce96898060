"""Applying documents in process, as `gpuquota apply` does."""

import pytest

from quotas.audit.models import Via
from quotas.audit.services import Actor
from quotas.policy import document as policy_document
from quotas.policy import store as policy_store
from quotas.policy.editing import services as policy
from quotas.policy.spec import InvalidPolicyError

HEADER = "apiVersion: gpuquota.io/v1\nkind: Policy\n"


def apply_file(data, **options):
    with policy_document.read(data) as patch:
        return policy.apply_document(patch, actor=Actor("test", Via.COMMAND), **options)


def apply(body, **options):
    """The body starts on line 3."""
    return apply_file(HEADER + body, **options)


def refusal(data, **options):
    with pytest.raises(InvalidPolicyError) as caught:
        apply_file(data, **options)
    return str(caught.value)


def parsed(data):
    with policy_document.read(data) as patch:
        return patch.as_document()


def stored():
    """From the tables, past every cache."""
    return policy_store.load().as_document()


def exported():
    return policy_document.write(policy_store.load())


def names(section):
    return [item["name"] for item in stored().get(section, ())]
