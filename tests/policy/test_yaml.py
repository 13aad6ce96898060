"""The document as people and their editors write it."""

import json

import pytest
import yaml

from quotas.common import yaml_text
from quotas.policy.spec import InvalidPolicyError
from tests.policy.documents import HEADER, parsed

PLAIN = f"""{HEADER}teams:
  - name: a
    costCenter: Zürich
    quotas:
      - model: any
        limit: 4.5
"""


def fault(data):
    with pytest.raises(InvalidPolicyError) as caught:
        parsed(data)
    return str(caught.value)


def with_limit(text):
    return PLAIN.replace("4.5", text)


SPELLINGS = {
    "plain": PLAIN.encode(),
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16, as PowerShell redirects": PLAIN.encode("utf-16"),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "no last newline": PLAIN.rstrip(),
    "markers and empty documents": f"---\n# nothing\n---\n{PLAIN}...\n---\n",
    "JSON": json.dumps(yaml.safe_load(PLAIN)),
    "JSON with tabs": json.dumps(yaml.safe_load(PLAIN), indent="\t"),
    "letter case": PLAIN.replace("kind", "Kind").replace("costCenter", "costcenter").replace("any", "ANY"),
    "quoted number": with_limit('"4.5"'),
    "quantity": with_limit("4500m"),
    "tag": with_limit("!!float 4.5"),
    "nulls": PLAIN + "    parent: ~\n    mode: null\n    namespaces:\n",
}


@pytest.mark.parametrize("data", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_means_the_same(data):
    team = {"name": "a", "costCenter": "Zürich", "quotas": [{"model": "any", "limit": 4.5}]}
    assert parsed(data) == {"teams": [team]}


@pytest.mark.parametrize("word", ["no", "on", "true", "0815", "010", "1e3", "1.10", "0x1F", "1_000", "2030-01-01"])
def test_text_stays_as_typed(word):
    team = f"teams: [{{name: {word}, costCenter: {word}, namespaceSelector: {{{word}: {word}}}}}]"
    assert parsed(HEADER + team)["teams"] == [{"name": word, "costCenter": word, "namespaceSelector": {word: word}}]


@pytest.mark.parametrize(("text", "limit"), [("010", 10), ("0", 0), ("1e6", 10**6), ("0.000001", 1e-6), ("null", None)])
def test_numbers_are_decimal(text, limit):
    assert parsed(with_limit(text))["teams"][0]["quotas"][0].get("limit") == limit


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "is not a number of zero or more") for text in ("-1", ".inf", ".nan", "no", "8 GPUs", "1:30", '""')),
        ("", "has no value; write one, or null for no limit"),
        ("4,5", "has a comma"),
        ("1,000", "has a comma"),
        ("1000001", "is above the largest allowed number, 1,000,000"),
        ("1e999999999", "is above the largest allowed number"),
        ("0.0000001", "has more than six decimal places"),
        ("1" * 41, "is too long for a number"),
        ("[4]", "must be one number"),
    ],
)
def test_a_bad_number_is_refused(text, cause):
    message = fault(with_limit(text))
    assert message.startswith("line 8: teams[a].quotas[0].limit: ")
    assert cause in message


def test_anchors_and_merges():
    teams = parsed(f"""{HEADER}teams:
- &a {{name: a, mode: observe, quotas: &rows [{{model: t4}}]}}
- &b {{name: b, mode: enforce, costCenter: x, quotas: *rows}}
- {{<<: [*a, *b], name: c}}""")["teams"]
    assert teams[1]["quotas"] == [{"model": "t4"}]
    assert teams[2] == {"name": "c", "mode": "observe", "costCenter": "x", "quotas": [{"model": "t4"}]}


def test_a_fault_behind_an_alias_is_reported_at_each_use():
    lines = fault(f"{HEADER}teams:\n- name: a\n  quotas: &rows [{{}}]\n- name: b\n  quotas: *rows").splitlines()
    assert lines == [f"line {n}: teams[{name}].quotas[0].model: is required" for n, name in ((5, "a"), (7, "b"))]


def aliases(first, levels, width):
    rest = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]\n" for n in range(levels))
    return f"a0: &a0 {first}\n{''.join(rest)}"


FAULTS = {
    "empty": ("", "this is not a policy document"),
    "a list": ("- a", "this is not a policy document"),
    "no header": ("teams: []", "apiVersion: must be gpuquota.io/v1"),
    "another kind": (HEADER.replace("Policy", "Queue"), "line 2: kind: must be Policy, not 'Queue'"),
    "two documents": (f"{HEADER}---\n{HEADER}", "line 4: a file holds one policy, and a second starts here"),
    "tab": (f"{HEADER}teams:\n\t- name: a", "line 4: not valid YAML: ", "indent with spaces, not tabs"),
    "tab after a value": (f"{HEADER}teams:\n- name: a\n\tmode: observe", "line 5: not valid YAML: ", "tab"),
    "no-break space": (HEADER.replace(" ", "\xa0", 1), "line 2: not valid YAML: ", "a plain space follows"),
    "blank in a merge": (HEADER + "<<: [{settings: {unassignedNamespaces: }}]", "", "has no value"),
    "surrogate pair": (json.dumps({"a": "😀"}), "line 1: not valid YAML: ", "write the character itself"),
    "open bracket": (f"{HEADER}teams: [{{name: a}}\npools: []", "line 4: not valid YAML: ", "from line 3"),
    "repeated key": (f"{HEADER}teams: []\nteams: []", "line 4: 'teams' is given twice (first on line 3)"),
    "repeated JSON key": ('{"kind": "a",\n"kind": "b"}', "line 2: 'kind' is given twice"),
    "comma in braces": ("a: {limit: 4,5}", "line 1: '4,5' has a comma"),
    "bare pattern": ("a: [*-dev]", "line 1: *-dev refers to no anchor; quote a pattern"),
    "bare star": ("a: [*]", "line 1: not valid YAML: ", "quote a value that starts with a symbol"),
    "alias of itself": ("a: &a [*a]", "line 1: *a refers to no anchor"),
    "merged text": ("<<: text", "line 1: << merges mappings only"),
    "list as key": ("[a]: b", "line 1: a key must be plain text"),
    "Python tag": ("a: !!python/name:int", "line 1: the tag ", "is not supported"),
    "Latin-1": (PLAIN.encode("latin-1"), "line 5: not plain UTF-8 text", "save the file as UTF-8"),
    "NUL": (HEADER + "\0", "line 3: not plain UTF-8 text"),
    "lone surrogate": (HEADER + "a: \ud800", "line 3: not plain UTF-8 text"),
    "deep": ("[" * 34 + "]" * 34, "line 1: nested more than 32 deep"),
    "very deep": ("[" * 100_000, "line 1: ", "nest"),
    "deep by aliases": (aliases("x", 40, 1), "line 33: nested more than 32 deep"),
    "many by aliases": (aliases("x", 9, 10), "line 7: more than 150,000 values"),
    "long by aliases": (aliases("x" * 100_000, 2, 10), "line 3: larger than 8 MiB with its aliases expanded"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_file_that_cannot_be_read_says_why(name):
    data, start, *rest = FAULTS[name]
    message = fault(data)
    assert message.startswith(start)
    assert all(text in message for text in rest)


def test_a_file_holds_eight_mebibytes():
    full = (HEADER + "#").ljust(yaml_text.MAX_BYTES, "x")
    assert parsed(full) == {}
    assert fault(full + "x") == "the file is larger than 8 MiB"
