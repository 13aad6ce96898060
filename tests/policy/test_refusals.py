"""A fault is named with its line and place, and nothing changes."""

import pytest

from tests.policy.documents import HEADER, apply, names, refusal, stored

pytestmark = pytest.mark.django_db

# Keys of a team named `a`, from line 7 on.
TEAM_FAULTS = [
    ("qoutas: []", "line 7: teams[a].qoutas: unknown key; did you mean 'quotas'?"),
    ("zzz: 1", "line 7: teams[a].zzz: unknown key; the keys here are name, parent, "),
    ("quotas:\n- model: t4\n  limt: 4", "line 9: teams[a].quotas[0].limt: unknown key; did you mean 'limit'?"),
    ("parent: old\nParent: old", "line 8: teams[a].Parent: is given twice"),
    ("budgets: [{period: week}]", "line 7: teams[a].budgets[0]: give either gpuHours or cost"),
    ("budgets: [{cost: 1, gpuHours: 1}]", "line 7: teams[a].budgets[0]: give either gpuHours or cost"),
    ("budgets: [{cost: 1, period: year}]", "line 7: teams[a].budgets[0].period: must be 'week', 'month' or 'quarter'"),
    ("budgets: [{cost: 2e12}]", "line 7: teams[a].budgets[0].cost: 2e12 is above the largest allowed number"),
    ("budgets: [{cost: 1234567890.123456}]", "line 7: teams[a].budgets[0].cost: 1234567890.123456 has more than 15"),
    ("parent: a", "line 7: teams[a].parent: the parents form a cycle: a -> a"),
    ("parent: olt", "line 7: teams[a].parent: there is no team 'olt'; did you mean 'old'?"),
    ("mode: audit", "line 7: teams[a].mode: must be 'enforce' or 'observe'"),
    ("namespaces: web", "line 7: teams[a].namespaces: must be a list"),
    ("namespaces:\n- web\n- My_Space", "line 9: teams[a].namespaces[1]: 'My_Space' is not a namespace name"),
    ("namespaceSelector: team=a", "line 7: teams[a].namespaceSelector: must be a mapping"),
    ("namespaceSelector: {a b: c}", "line 7: teams[a].namespaceSelector.a b: 'a b' is not a label key"),
    ("namespaceSelector: {matchLabels: {a: b}}", "line 7: teams[a].namespaceSelector.matchLabels: must be one value"),
    ('costCenter: "x\\0"', "line 7: teams[a].costCenter: 'x\\x00' is not one line"),
    (f"costCenter: {'x' * 201}", "line 7: teams[a].costCenter: 'xxx"),
    ("members: [{role: lead}]", "line 7: teams[a].members[0]: give either user or group"),
    ("members: [{user: u, group: g}]", "line 7: teams[a].members[0]: give either user or group"),
    ("members: [{user: u, role: boss}]", "line 7: teams[a].members[0].role: must be 'lead', 'member' or 'viewer'"),
    ("quotas: [{limit: 4}]", "line 7: teams[a].quotas[0].model: is required"),
    ("quotas:\n- model: t4\n- model: t4", "line 9: teams[a].quotas[1].model: there are two rows for t4"),
    ("quotas: [{model: T4}]", "line 7: teams[a].quotas[0].model: 'T4' differs from the model 't4' only in letter"),
    (
        "quotas:\n- model: t4\n  limit: 4\n  guaranteed: 4.5",
        "line 10: teams[a].quotas[0].guaranteed: the guarantee of 4.5 is above the limit of 4",
    ),
    (
        "quotas:\n- {model: t4, guaranteed: 3}\n- {model: l4, guaranteed: 2}\n- {model: any, limit: 4}",
        "line 10: teams[a].quotas[2].limit: the guarantees under this row add up to 5, above its limit of 4",
    ),
]

# Whole bodies, from line 3 on.
FAULTS = [
    ("team: []", "line 3: team: unknown key; did you mean 'teams'?"),
    ("settings:\n  reclaim: maybe", "line 4: settings.reclaim: must be true or false"),
    ("settings:\n  noticeSeconds: -1", "line 4: settings.noticeSeconds: must be at least 0"),
    ("settings:\n  currency: euro", "line 4: settings.currency: 'EURO' is not a three-letter currency code"),
    ("settings:\n  unassignedNamespaces: no", "line 4: settings.unassignedNamespaces: must be allow, deny or {team"),
    ("settings:\n  unassignedNamespaces: {team: x}", "line 4: settings.unassignedNamespaces.team: there is no team"),
    ("settings:\n  unassignedNamespaces:", "line 4: settings.unassignedNamespaces: has no value"),
    ("teams: {a: {}}", "line 3: teams: must be a list"),
    ("teams:\n- a", "line 4: teams[0]: must be a mapping"),
    ("teams:\n- parent: old", "line 4: teams[0].name: is required"),
    ("teams:\n- name: a b", "line 4: teams[a b].name: 'a b' is not a name"),
    ('teams:\n- name: "a\\n\\e"', "line 4: teams[a\\n\\x1b].name: "),
    ("teams:\n- name: a\n- name: a", "line 5: teams[a]: is given twice"),
    ("teams:\n- name: a\n- name: A", "line 4: teams[a]: 'A' and 'a' differ only in letter case"),
    ("teams:\n- name: OLD", "line 4: teams[OLD]: 'OLD' and 'old' differ only in letter case"),
    ("teams:\n- Name: a\n  Parent: x", "line 5: teams[a].parent: there is no team 'x'"),
    ("teams:\n- Name: a\n  Mode: x", "line 5: teams[a].mode: must be"),
    (
        "teams:\n- {name: a, parent: b}\n- {name: b, parent: c}\n- {name: c, parent: a}",
        "line 4: teams[a].parent: the parents form a cycle: a -> b -> c -> a",
    ),
    (
        "teams:\n- {name: a, namespaces: [x]}\n- name: b\n  namespaces:\n  - y\n  - x",
        "line 8: teams[b].namespaces[1]: namespace 'x' has two owners, a and b",
    ),
    (
        "teams:\n- {name: a, namespaceSelector: {k: v}}\n- {name: b, namespaceSelector: {k: v}}",
        "line 5: teams[b].namespaceSelector: the selected namespaces have two owners, a and b",
    ),
    (
        "teams:\n- {name: a, quotas: [{model: t4, guaranteed: 2}]}\n"
        "- {name: b, parent: a, quotas: [{model: t4, guaranteed: 3}]}",
        "line 4: teams[a].quotas[0].guaranteed: the guarantee of 2 is less than the 3 guaranteed to its children",
    ),
    # A clash with what is stored is reported on the document's side, whichever name sorts first.
    ("teams:\n- {name: a, namespaces: [taken]}", "line 4: teams[a].namespaces[0]: namespace 'taken' has two owners"),
    ("teams:\n- {name: z, namespaces: [taken]}", "line 4: teams[z].namespaces[0]: namespace 'taken' has two owners"),
    ("teams:\n- {name: old, parent: kid}", "line 4: teams[old].parent: the parents form a cycle: kid -> old -> kid"),
    ("models:\n- {name: a, products: [tesla-t4]}", "line 4: models[a].products[0]: product 'tesla-t4' is in two"),
    ("models:\n- name: Any", "line 4: models[Any]: 'any' stands for all models together"),
    ("models:\n- {name: a, products: [Tesla T4]}", "line 4: models[a].products[0]: 'Tesla T4' is not a product label"),
    ("models:\n- {name: a, pricePerHour: $2}", "line 4: models[a].pricePerHour: '$2' is not a number"),
    ("resources:\n- name: cpu", "line 4: resources[cpu].name: 'cpu' is not an extended resource name"),
    ("resources:\n- name: kubernetes.io/x", "line 4: resources[kubernetes.io/x].name: 'kubernetes.io/x' is not an"),
    ("resources:\n- {name: a.io/x, gpus: 0}", "line 4: resources[a.io/x].gpus: must be above 0"),
    ("pools:\n- name: p", "line 4: pools[p].nodeSelector: a pool needs at least one label"),
]

# Keys of a pool named `p`, from line 6 on.
POOL_FAULTS = [
    ("teams:", "line 6: pools[p].teams: has no value; write one, or null for every team"),
    ("teams: [old, x]", "line 6: pools[p].teams[1]: there is no team 'x'"),
    ("taints: [{key: k}]", "line 6: pools[p].taints[0].effect: is required"),
    ("taints: [{key: k, effect: Never}]", "line 6: pools[p].taints[0].effect: must be 'NoSchedule', "),
    ("taints: [&t {key: k, effect: NoSchedule}, *t]", "line 6: pools[p].taints[1]: a node cannot have k:NoSchedule"),
    ("taints: [{key: node.kubernetes.io/x, effect: NoSchedule}]", "line 6: pools[p].taints[0].key: taints under"),
    ("taints: [{key: k, effect: NoExecute}]", "line 6: pools[p].taints: a NoExecute taint evicts the running pods"),
]


def under(start, cases):
    return [(start + "  " + keys.replace("\n", "\n  "), message) for keys, message in cases]


CASES = [
    *FAULTS,
    *under("settings:\n  currency: EUR\nteams:\n- name: a\n", TEAM_FAULTS),
    *under("pools:\n- name: p\n  nodeSelector: {k: v}\n", POOL_FAULTS),
]


@pytest.mark.parametrize(("body", "message"), CASES, ids=[message[:60] for _, message in CASES])
def test_a_fault_is_refused_with_its_place(body, message):
    apply("""
models: [{name: t4, products: [Tesla-T4]}]
teams: [{name: old, namespaces: [taken]}, {name: kid, parent: old}]""")
    before = stored()
    assert refusal(HEADER + body).startswith(message)
    assert stored() == before


@pytest.mark.parametrize(
    ("models", "cause"), [(["any"], "'any' cannot have one"), (["t4", "t4"], "two prices"), (["T4"], "letter case")]
)
def test_a_pool_prices_each_model_once_and_by_its_name(models, cause):
    prices = [{"model": model, "pricePerHour": 1} for model in models]
    message = refusal(f"{HEADER}models: [{{name: t4}}]\npools: [{{name: p, nodeSelector: {{a: b}}, prices: {prices}}}]")
    assert message.startswith(f"line 4: pools[p].prices[{len(models) - 1}].model: ")
    assert cause in message


def test_a_fault_in_an_object_that_is_only_stored_has_a_place_and_no_line():
    apply("teams: [{name: top, quotas: [{model: t4, limit: 2}]}]")
    message = refusal(HEADER + "teams: [{name: kid, parent: top, quotas: [{model: t4, guaranteed: 3}]}]")
    assert message == "teams[top].quotas[0].limit: the guarantees under this row add up to 3, above its limit of 2"


@pytest.mark.parametrize("keys", ["mode: x", "parent: x"])
def test_up_to_fifty_faults_are_listed_together(keys):
    teams = "".join(f"- {{name: t{n:02}, {keys}}}\n" for n in range(60))
    lines = refusal(f"{HEADER}teams:\n{teams}").splitlines()
    assert [line.split(":")[0] for line in lines] == [f"line {n}" for n in range(4, 54)]


def test_teams_nest_sixteen_deep():
    apply("teams:\n- name: t1\n" + "".join(f"- {{name: t{n + 1}, parent: t{n}}}\n" for n in range(1, 16)))
    assert "teams[t17].parent: teams nest at most 16 deep" in refusal(HEADER + "teams: [{name: t17, parent: t16}]")


@pytest.mark.parametrize(("section", "most"), [("teams", 5000), ("models", 1000)])
def test_the_number_of_objects_is_limited_with_the_stored_ones(section, most):
    def document(count):
        return f"{HEADER}{section}:\n" + "".join(f"- name: n{n}\n" for n in range(count))

    apply(f"{section}: [{{name: first}}]")
    assert refusal(document(most + 1)) == f"line 3: {section}: has more than {most} items"
    assert f"there would be {most + 1:,}, and the limit is {most:,}" in refusal(document(most))
    assert names(section) == ["first"]


def test_a_list_in_an_object_holds_a_thousand_items():
    def body(count):
        return f"teams: [{{name: a, namespaces: [{', '.join(f'n{n}' for n in range(count))}]}}]"

    apply(body(1000))
    assert refusal(HEADER + body(1001)) == "line 3: teams[a].namespaces: has more than 1000 items"
