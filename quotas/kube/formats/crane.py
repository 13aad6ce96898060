"""The `load` section as crane-scheduler reads it."""

from quotas.common import yaml_text
from quotas.policy.spec import Load

API_VERSION = "scheduler.policy.crane.io/v1alpha1"
KIND = "DynamicSchedulerPolicy"


def write(load: Load) -> str:
    """crane refuses any key that it does not know, `metadata` included."""
    return yaml_text.write(
        {"apiVersion": API_VERSION, "kind": KIND, "spec": load.model_dump(mode="json", by_alias=True)}
    )
