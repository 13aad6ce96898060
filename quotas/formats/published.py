"""The ConfigMaps, and perhaps the Secret, that the cluster should hold."""

from typing import Any

from django.conf import settings

from quotas.formats import crane, policy_document, scheduler_config, yaml_text
from quotas.rules.amounts import to_gpus
from quotas.rules.layout import Layout
from quotas.rules.policy import Policy, Pool
from quotas.rules.rulebook import Rulebook
from quotas.services.sync import Target

POLICY_NAME = "gpuquota-policy"
TEAM_NAME = "gpu-quota"


def desired_objects(layout: Layout, namespaces: list[str]) -> dict[Target, dict[str, str]]:
    rulebook = layout.rulebook
    objects = {
        Target("ConfigMap", settings.NAMESPACE, POLICY_NAME): {
            "policy.yaml": policy_document.write(_without_members(rulebook.policy))
        }
    }
    texts: dict[str, str] = {}
    for namespace in namespaces:
        ownership = layout.ownership(namespace)
        if ownership and not ownership.by_default:
            if ownership.team not in texts:
                texts[ownership.team] = yaml_text.write(_team_summary(rulebook, ownership.team))
            objects[Target("ConfigMap", namespace, TEAM_NAME)] = {"quota.yaml": texts[ownership.team]}
    if target := scheduler_target():
        prefix = scheduler_config.url_prefix(settings.EXTENDER_URL, settings.EXTENDER_TOKEN)
        objects[target] = {
            "config.yaml": scheduler_config.configuration(prefix, layout, dedicated=settings.SCHEDULER_DEDICATED),
            "policy.cfg": scheduler_config.legacy_policy(prefix, layout, dedicated=settings.SCHEDULER_DEDICATED),
        }
    if settings.LOAD_CONFIGMAP:
        namespace, _, name = settings.LOAD_CONFIGMAP.rpartition("/")
        target = Target("ConfigMap", namespace or settings.NAMESPACE, name)
        objects[target] = {"policy.yaml": crane.write(rulebook.policy.load)}
    return objects


def scheduler_target() -> Target | None:
    if not settings.SCHEDULER_CONFIGMAP:
        return None
    namespace, _, name = settings.SCHEDULER_CONFIGMAP.rpartition("/")
    holds_token = settings.EXTENDER_TOKEN or "@" in settings.EXTENDER_URL
    return Target("Secret" if holds_token else "ConfigMap", namespace or settings.NAMESPACE, name)


def pod_spec_for(pool: Pool) -> dict[str, Any]:
    """What a pod needs to land in this pool."""
    tolerations = [
        {"key": taint.key, "operator": "Equal", "value": taint.value, "effect": taint.effect} for taint in pool.taints
    ]
    return {"nodeSelector": pool.node_selector} | ({"tolerations": tolerations} if tolerations else {})


def _without_members(policy: Policy) -> Policy:
    return policy.model_copy(update={"teams": tuple(team.model_copy(update={"members": ()}) for team in policy.teams)})


def _team_summary(rulebook: Rulebook, team: str) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "team": team,
        "mode": "observe" if rulebook.observes(team) else "enforce",
        "quotas": _quotas(rulebook, team),
    }
    if budgets := rulebook.teams[team].budgets:
        summary["budgets"] = [budget.model_dump(mode="json", by_alias=True, exclude_none=True) for budget in budgets]
    if ancestors := [name for name in rulebook.chain(team)[1:] if rulebook.limits[name]]:
        summary["ancestors"] = [{"team": name, "quotas": _quotas(rulebook, name)} for name in ancestors]
    if pools := [pool for pool in rulebook.policy.pools if rulebook.may_use(team, pool)]:
        summary["pools"] = [{"name": pool.name, **pod_spec_for(pool)} for pool in pools]
    return summary


def _quotas(rulebook: Rulebook, team: str) -> list[dict[str, Any]]:
    return [
        {
            "model": model,
            "limit": None if limit is None else to_gpus(limit),
            "guaranteed": to_gpus(rulebook.guarantees[team].get(model, 0)),
        }
        for model, limit in rulebook.limits[team].items()
    ]
