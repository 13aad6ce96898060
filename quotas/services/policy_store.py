"""Between the policy as a value and its tables."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from quotas import models
from quotas.rules import policy as spec
from quotas.rules.amounts import to_amount, to_decimal
from quotas.rules.patches import Change, Key, objects_of, policy_of
from quotas.rules.rulebook import Rulebook
from quotas.rules.unknown_keys import known_part, with_unknown

TABLES: dict[str, Any] = {
    "resources": models.Resource,
    "models": models.GpuModel,
    "teams": models.Team,
    "pools": models.Pool,
}
_JSON_ITEMS = {"teams": "budgets", "pools": "taints"}  # the columns in which a newer release may have added keys

_IN_TABLES = {"members", "quotas", *(column.name for column in models.Team._meta.fields)}
_OTHER_KEYS = {str(field.alias) for name, field in spec.Team.model_fields.items() if name not in _IN_TABLES}


def load() -> spec.Policy:
    quotas = defaultdict(list)
    for team, model, guaranteed, limit in models.Quota.objects.values_list("team", "model", "guaranteed", "limit"):
        quotas[str(team)].append({"model": model, "guaranteed": _gpus(guaranteed), "limit": _gpus(limit)})
    members = defaultdict(list)
    for team, user, group, role in models.Membership.objects.values_list("team", "user", "group", "role"):
        members[str(team)].append({"user": user, "group": group, "role": role})
    prices = dict(models.Price.objects.filter(until=None).values_list("model", "per_hour"))
    pool_prices = defaultdict(list)
    for price in models.PoolPrice.objects.filter(until=None).order_by("id"):
        pool_prices[price.pool].append({"model": price.model, "pricePerHour": price.per_hour})
    document = {
        **dict(models.PolicySettings.objects.values_list("section", "values")),
        "resources": [
            {"name": row.name, "gpus": _gpus(row.amount_per_unit), "modelLabel": row.model_label or None}
            for row in models.Resource.objects.all()
        ],
        "models": [
            {
                "name": row.name,
                "products": row.products,
                "nodeSelector": row.node_selector,
                "pricePerHour": prices.get(row.name),
            }
            for row in models.GpuModel.objects.all()
        ],
        "teams": [
            {
                **row.other_keys,
                "name": row.name,
                "parent": row.parent or None,
                "mode": row.mode or None,
                "costCenter": row.cost_center,
                "namespaces": row.namespaces,
                "namespaceSelector": row.namespace_selector,
                "members": members[row.name],
                "quotas": quotas[row.name],
                "budgets": row.budgets,
                "budgetExempt": row.budget_exempt,
            }
            for row in models.Team.objects.all()
        ],
        "pools": [
            {
                "name": row.name,
                "nodeSelector": row.node_selector,
                "teams": row.teams,
                "taints": row.taints,
                "prices": pool_prices[row.name],
            }
            for row in models.Pool.objects.all()
        ],
    }
    return policy_of(objects_of(spec.parse_policy(known_part(spec.Policy, document))))


def created_by_documents() -> set[Key]:
    singles = models.PolicySettings.objects.filter(from_document=True, section__in=spec.SINGLE_SECTIONS)
    keys = {Key(row.section) for row in singles}
    for section, table in TABLES.items():
        keys.update(Key(section, row.name) for row in table.objects.filter(from_document=True).only("name"))
    return keys


def save(policy: spec.Policy, changes: Sequence[Change], *, from_document: bool, now: datetime) -> None:
    objects = objects_of(policy)
    for change in changes:
        item = objects.get(change.key)
        if item and change.key.section in spec.SINGLE_SECTIONS:
            _save_single(change.key.section, item, from_document)
            continue
        table, name = TABLES[change.key.section], change.key.name
        changed = {key for key, _, _ in change.fields}
        if item is None:
            table.objects.filter(name=name).delete()
        elif change.before is None:
            table.objects.create(name=name, from_document=from_document, **_columns(item))
        else:
            _update(change.key, item, changed)
        if "quotas" in changed and isinstance(item, spec.Team):
            _save_quotas(item)
        if "members" in changed and isinstance(item, spec.Team):
            _save_members(item)
        if "pricePerHour" in changed:
            _save_price(name, item.price_per_hour if isinstance(item, spec.GpuModel) else None, now)
        if "prices" in changed:
            _save_pool_prices(name, item.prices if isinstance(item, spec.Pool) else (), now)
    if any(key in ("costCenter", "parent") for change in changes for key, _, _ in change.fields):
        _save_cost_centers(Rulebook(policy), now)
    _save_other_keys(changes)


def _update(key: Key, item: spec.Spec, changed: set[str]) -> None:
    row, columns = TABLES[key.section].objects.filter(name=key.name), _columns(item)
    if column := _JSON_ITEMS.get(key.section):
        items = {column: columns.pop(column)}
        if column in changed:
            columns |= with_unknown(type(item), items, row.values(column).get())
    row.update(**columns)


def _columns(item: spec.Spec) -> dict[str, Any]:
    match item:
        case spec.Resource():
            return {"amount_per_unit": to_amount(item.gpus), "model_label": item.model_label or ""}
        case spec.GpuModel():
            return {"products": item.products, "node_selector": item.node_selector}
        case spec.Team():
            return {
                "parent": item.parent or "",
                "mode": item.mode or "",
                "cost_center": item.cost_center,
                "namespaces": item.namespaces,
                "namespace_selector": item.namespace_selector,
                "budgets": [budget.as_document() for budget in item.budgets],
                "budget_exempt": item.budget_exempt,
            }
        case spec.Pool():
            taints = [taint.as_document() for taint in item.taints]
            return {"node_selector": item.node_selector, "teams": item.teams, "taints": taints}
    raise TypeError(item)


def _save_single(section: str, item: spec.Spec, from_document: bool) -> None:
    row = models.PolicySettings.objects.filter(section=section)
    values = with_unknown(type(item), item.as_document(), row.values_list("values", flat=True).first() or {})
    if not values:
        row.delete()
    elif not row.update(values=values):
        row.create(section=section, values=values, from_document=from_document)


def _save_quotas(team: spec.Team) -> None:
    models.Quota.objects.filter(team_id=team.name).delete()
    models.Quota.objects.bulk_create(
        models.Quota(team_id=team.name, model=row.model, guaranteed=_amount(row.guaranteed), limit=_amount(row.limit))
        for row in team.quotas
    )


def _save_members(team: spec.Team) -> None:
    models.Membership.objects.filter(team_id=team.name).delete()
    models.Membership.objects.bulk_create(
        models.Membership(team_id=team.name, user=row.user, group=row.group, role=row.role) for row in team.members
    )


def _save_price(model: str, per_hour: Decimal | None, now: datetime) -> None:
    models.Price.objects.filter(model=model, until=None).update(until=now)
    if per_hour is not None:
        models.Price.objects.create(model=model, per_hour=per_hour, since=now)


def _save_pool_prices(pool: str, prices: Sequence[spec.PoolPrice], now: datetime) -> None:
    models.PoolPrice.objects.filter(pool=pool, until=None).update(until=now)
    models.PoolPrice.objects.bulk_create(
        models.PoolPrice(pool=pool, model=price.model, per_hour=price.price_per_hour, since=now) for price in prices
    )


def _save_cost_centers(rulebook: Rulebook, now: datetime) -> None:
    present = {(team, name) for team in rulebook.teams if (name := rulebook.cost_center_of(team))}
    in_force = models.CostCenter.objects.filter(until=None)
    recorded = set(in_force.values_list("team", "name"))
    in_force.filter(team__in=[team for team, _ in recorded - present]).update(until=now)
    models.CostCenter.objects.bulk_create(
        models.CostCenter(team=team, name=name, since=now) for team, name in present - recorded
    )


def _save_other_keys(changes: Sequence[Change]) -> None:
    """The keys of teams that have no column or table of their own. Call it once the teams' rows exist."""
    changed = {
        change.key.name: {key: value for key, value in change.after.items() if key in _OTHER_KEYS}
        for change in changes
        if change.key.section == "teams" and change.after and any(key in _OTHER_KEYS for key, _, _ in change.fields)
    }
    rows = list(models.Team.objects.filter(name__in=changed).only("name", "other_keys"))
    for row in rows:
        row.other_keys = with_unknown(spec.Team, changed[row.name], row.other_keys)
    models.Team.objects.bulk_update(rows, ["other_keys"], batch_size=500)


def _gpus(amount: int | None) -> Decimal | None:
    return None if amount is None else to_decimal(amount)


def _amount(gpus: Decimal | None) -> int | None:
    return None if gpus is None else to_amount(gpus)
