from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quotas.planner import amounts
from quotas.planner.amounts import GPU, MAX_GPUS, parse_quantity, to_amount
from quotas.planner.demand import MAX_UNITS, extended_units


@pytest.mark.parametrize(
    ("texts", "number"),
    [
        (["1", "+1", "01", "1.", "1.000", "1000m", "1e0", "10E-1", "0.001k", " 1 ", "1000000u", "1000000000n"], 1),
        (["0", "0m", "0.0", "0e99999999999"], 0),
        (["0.1", ".1", "100m", "1e-1"], Fraction(1, 10)),
        (["1Ki", "1.024k"], 1024),
        (["1.5Gi"], 3 * 2**29),
        (["1E", "1E18", "1e+18", "1000P"], 10**18),
        (["0" * 5000 + "8", "8." + "0" * 5000, "8e" + "0" * 5000], 8),
    ],
)
def test_quantities_are_exact(texts, number):
    assert [parse_quantity(text) for text in texts] == [number] * len(texts)


@pytest.mark.parametrize(
    "text", ["", ".", "m", "-1", "NaN", "inf", "1e", "1K", "1ki", "1e3k", "1 m", "1,5", "1_0", "0x1", "1/2", "\u0663"]
)
def test_what_is_no_quantity(text):
    with pytest.raises(ValueError, match="is not a number of zero or more"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ("1e999999999999999999", MAX_UNITS),
        ("9" * 100_000, MAX_UNITS),
        ("8e-4294967296", MAX_UNITS),  # 8 to Kubernetes
        ("1e-999999999", 1),
        ("1500m", 2),
        (3, 3),
        (1e30, MAX_UNITS),
    ],
    ids=lambda value: str(value)[:20],
)
def test_units_are_rounded_up_and_bounded(text, units):
    assert extended_units({"a.io/x": text, "cpu": "not read"}) == {"a.io/x": units}


def test_amounts_are_rounded_down_and_bounded():
    assert to_amount(Fraction(2, 3)) == 666_666
    assert to_amount(Decimal("0.1")) * 10 == GPU
    assert to_amount(10**30) == MAX_GPUS * GPU


@pytest.mark.parametrize(("amount", "text"), [(0, "0"), (1, "0.000001"), (2_500_000, "2.5"), (100 * GPU, "100")])
def test_people_see_plain_gpus(amount, text):
    assert amounts.show(amount) == text


@given(st.integers(0, MAX_GPUS * GPU))
def test_no_amount_is_lost_as_text_or_as_a_json_number(amount):
    for text in (amounts.show(amount), str(amounts.to_gpus(amount))):
        assert to_amount(parse_quantity(text)) == amount


def test_alternatives_count_once_against_any():
    t4, a100 = amounts.with_total({"t4": 2}), amounts.with_total({"a100": 3})
    both = amounts.widest([t4, a100])
    assert both == {"t4": 2, "a100": 3, "any": 3}
    assert amounts.covers(both, t4)
    assert not amounts.covers(a100, t4)
    assert amounts.distinct([t4, a100, t4]) == amounts.distinct([a100, t4]) == [a100, t4]
