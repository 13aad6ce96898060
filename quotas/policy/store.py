"""Between the policy as a value and its tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db import connection

from quotas.billing import models as billing_tables
from quotas.planner.amounts import to_amount, to_decimal
from quotas.planner.policy_index import PolicyIndex
from quotas.policy import models as policy_tables
from quotas.policy import spec
from quotas.policy.patches import Change, Key, objects_of, policy_of
from quotas.policy.unknown_keys import known_part, with_unknown

TABLES: dict[str, Any] = {
    "resources": policy_tables.Resource,
    "models": policy_tables.GpuModel,
    "teams": policy_tables.Team,
    "pools": policy_tables.Pool,
}
_ROWS_PER_INSERT = 200
_JSON_ITEMS = {"teams": "budgets", "pools": "taints"}  # the columns in which a newer release may have added keys

_IN_TABLES = {"members", "quotas", *(column.name for column in policy_tables.Team._meta.fields)}
_OTHER_KEYS = {str(field.alias) for name, field in spec.Team.model_fields.items() if name not in _IN_TABLES}


def load() -> spec.Policy:
    quotas = defaultdict(list)
    for team, model, guaranteed, limit in policy_tables.Quota.objects.values_list(
        "team", "model", "guaranteed", "limit"
    ):
        quotas[str(team)].append({"model": model, "guaranteed": _gpus(guaranteed), "limit": _gpus(limit)})
    members = defaultdict(list)
    for team, user, group, role in policy_tables.Membership.objects.values_list("team", "user", "group", "role"):
        members[str(team)].append({"user": user, "group": group, "role": role})
    prices = dict(policy_tables.Price.objects.filter(until=None).values_list("model", "per_hour"))
    pool_prices = defaultdict(list)
    for price in billing_tables.PoolPrice.objects.filter(until=None).order_by("id"):
        pool_prices[price.pool].append({"model": price.model, "pricePerHour": price.per_hour})
    document = {
        **dict(policy_tables.PolicySettings.objects.values_list("section", "values")),
        "resources": [
            {"name": row.name, "gpus": _gpus(row.amount_per_unit), "modelLabel": row.model_label or None}
            for row in policy_tables.Resource.objects.all()
        ],
        "models": [
            {
                "name": row.name,
                "products": row.products,
                "nodeSelector": row.node_selector,
                "pricePerHour": prices.get(row.name),
            }
            for row in policy_tables.GpuModel.objects.all()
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
            for row in policy_tables.Team.objects.all()
        ],
        "pools": [
            {
                "name": row.name,
                "nodeSelector": row.node_selector,
                "teams": row.teams,
                "taints": row.taints,
                "prices": pool_prices[row.name],
            }
            for row in policy_tables.Pool.objects.all()
        ],
    }
    return policy_of(objects_of(spec.parse_policy(known_part(spec.Policy, document))))


def created_by_documents() -> set[Key]:
    singles = policy_tables.PolicySettings.objects.filter(from_document=True, section__in=spec.SINGLE_SECTIONS)
    keys = {Key(row.section) for row in singles}
    for section, table in TABLES.items():
        keys.update(Key(section, row.name) for row in table.objects.filter(from_document=True).only("name"))
    return keys


def save(policy: spec.Policy, changes: Sequence[Change], *, from_document: bool, now: datetime) -> None:
    objects = objects_of(policy)
    by_section: dict[str, list[Change]] = defaultdict(list)
    by_field: dict[str, dict[str, Any]] = defaultdict(dict)  # the objects in which it changes; None is a deleted one
    for change in changes:
        item = objects.get(change.key)
        if item and change.key.section in spec.SINGLE_SECTIONS:
            _save_single(change.key.section, item, from_document)
            continue
        by_section[change.key.section].append(change)
        for field, _, _ in change.fields:
            by_field[field][change.key.name] = item
    for section, of_section in by_section.items():
        _save_objects(section, of_section, objects, from_document)
    _save_quotas([team for team in by_field["quotas"].values() if team])
    _save_members([team for team in by_field["members"].values() if team])
    _save_prices(by_field["pricePerHour"], now)
    _save_pool_prices(by_field["prices"], now)
    if by_field["costCenter"] or by_field["parent"]:
        _save_cost_centers(PolicyIndex(policy), now)
    _save_other_keys(changes)


def _save_objects(
    section: str, changes: Sequence[Change], objects: Mapping[Key, spec.Spec], from_document: bool
) -> None:
    table, column = TABLES[section], _JSON_ITEMS.get(section)
    table.objects.filter(name__in=[change.key.name for change in changes if change.after is None]).delete()
    updated = table.objects.filter(name__in=[change.key.name for change in changes if change.action == "update"])
    stored = dict(updated.values_list("name", column)) if column else {}
    rows, columns = [], {}
    for change in changes:
        if change.after is None:
            continue
        name, item = change.key.name, objects[change.key]
        columns = _columns(item)
        if column and name in stored:
            kept = {column: stored[name]}
            changed = any(field == column for field, _, _ in change.fields)
            columns |= with_unknown(type(item), {column: columns[column]}, kept) if changed else kept
        rows.append(table(name=name, from_document=from_document, **columns))
    if rows:
        table.objects.bulk_create(
            rows, batch_size=500, update_conflicts=True, unique_fields=["name"], update_fields=list(columns)
        )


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
    row = policy_tables.PolicySettings.objects.filter(section=section)
    values = with_unknown(type(item), item.as_document(), row.values_list("values", flat=True).first() or {})
    if not values:
        row.delete()
    elif not row.update(values=values):
        row.create(section=section, values=values, from_document=from_document)


def _save_quotas(teams: Sequence[spec.Team]) -> None:
    policy_tables.Quota.objects.filter(team__name__in=[team.name for team in teams]).delete()
    rows = [(t.name, row.model, _amount(row.guaranteed), _amount(row.limit)) for t in teams for row in t.quotas]
    _insert(policy_tables.Quota, ["team", "model", "guaranteed", "limit"], rows)


def _save_members(teams: Sequence[spec.Team]) -> None:
    policy_tables.Membership.objects.filter(team__name__in=[team.name for team in teams]).delete()
    rows = [(team.name, row.user, row.group, row.role) for team in teams for row in team.members]
    _insert(policy_tables.Membership, ["team", "user", "group", "role"], rows)


def _save_prices(changed: Mapping[str, spec.GpuModel | None], now: datetime) -> None:
    policy_tables.Price.objects.filter(model__in=changed, until=None).update(until=now)
    policy_tables.Price.objects.bulk_create(
        policy_tables.Price(model=name, per_hour=model.price_per_hour, since=now)
        for name, model in changed.items()
        if model and model.price_per_hour is not None
    )


def _save_pool_prices(changed: Mapping[str, spec.Pool | None], now: datetime) -> None:
    billing_tables.PoolPrice.objects.filter(pool__in=changed, until=None).update(until=now)
    since = connection.ops.adapt_datetimefield_value(now)
    pools = (pool for pool in changed.values() if pool)
    rows = [(pool.name, row.model, row.price_per_hour, since) for pool in pools for row in pool.prices]
    _insert(billing_tables.PoolPrice, ["pool", "model", "per_hour", "since"], rows)


def _insert(table: Any, fields: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """`bulk_create` spends several times as long on making objects as the database does on storing them."""
    quote = connection.ops.quote_name
    columns = ", ".join(quote(table._meta.get_field(name).column) for name in fields)
    marks = f"({', '.join(['%s'] * len(fields))})"
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        batch = rows[start : start + _ROWS_PER_INSERT]
        statement = f"INSERT INTO {quote(table._meta.db_table)} ({columns}) VALUES {', '.join([marks] * len(batch))}"
        with connection.cursor() as cursor:
            cursor.execute(statement, [value for row in batch for value in row])


def _save_cost_centers(policy_index: PolicyIndex, now: datetime) -> None:
    present = {(team, name) for team in policy_index.teams if (name := policy_index.cost_center_of(team))}
    in_force = billing_tables.CostCenter.objects.filter(until=None)
    recorded = set(in_force.values_list("team", "name"))
    in_force.filter(team__in=[team for team, _ in recorded - present]).update(until=now)
    billing_tables.CostCenter.objects.bulk_create(
        billing_tables.CostCenter(team=team, name=name, since=now) for team, name in present - recorded
    )


def _save_other_keys(changes: Sequence[Change]) -> None:
    """The keys of teams that have no column or table of their own. Call it once the teams' rows exist."""
    changed = {
        change.key.name: {key: value for key, value in change.after.items() if key in _OTHER_KEYS}
        for change in changes
        if change.key.section == "teams" and change.after and any(key in _OTHER_KEYS for key, _, _ in change.fields)
    }
    rows = list(policy_tables.Team.objects.filter(name__in=changed).only("name", "other_keys"))
    for row in rows:
        row.other_keys = with_unknown(spec.Team, changed[row.name], row.other_keys)
    policy_tables.Team.objects.bulk_update(rows, ["other_keys"], batch_size=500)


def _gpus(amount: int | None) -> Decimal | None:
    return None if amount is None else to_decimal(amount)


def _amount(gpus: Decimal | None) -> int | None:
    return None if gpus is None else to_amount(gpus)
