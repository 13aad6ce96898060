"""Amounts are whole millionths of a GPU, so sums are exact."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

GPU = 1_000_000
MAX_GPUS = 1_000_000
ANY = "any"
UNKNOWN = "unknown"

Amounts = dict[str, int]
"""An amount for each model, and under `any` for all models together."""

_QUANTITY = re.compile(r"\+?(?=\.?\d)(\d*+)\.?(\d*+)(?:[eE]([+-]?)(\d++)|([numkMGTPE]|[KMGTPE]i))?", re.ASCII)
_DIGITS = 40
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num.kMGTPE", start=-3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", start=1)},
}


def parse_quantity(text: str) -> Fraction:
    """A Kubernetes quantity that is not negative. Exact, but for absurd sizes, which stay absurd at no great cost."""
    return _parse(text) if len(text) <= _DIGITS else _parse.__wrapped__(text)  # the cache would keep a long text


@lru_cache(maxsize=256)
def _parse(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text[:40]!r} is not a number of zero or more, such as 8 or 0.5")
    whole, decimals, sign, exponent, suffix = match.groups("")
    digits = (whole + decimals).lstrip("0")
    power = _exponent(sign, exponent) - len(decimals) + len(digits[_DIGITS:])
    numerator, denominator = _SUFFIXES[suffix].as_integer_ratio() if suffix else (1, 1)
    if power < 0:
        denominator *= 10 ** min(-power, 2 * _DIGITS)
    else:
        numerator *= 10 ** min(power, _DIGITS)
    return Fraction(int(digits[:_DIGITS] or 0) * numerator, denominator)


def _exponent(sign: str, digits: str) -> int:
    """Kubernetes wraps an exponent at 32 bits, so 8e-4294967296 is 8 there. Such a size must not pass for tiny."""
    size = int(digits.lstrip("0")[:11] or 0)
    return -size if sign == "-" and size < 2**30 else size


def to_amount(gpus: Decimal | Fraction | int) -> int:
    """Rounds down, and stops at MAX_GPUS so that an absurd request cannot overflow a total."""
    return int(min(gpus, MAX_GPUS) * GPU)


def amount_of(units: int, gpus_per_unit: Fraction) -> int:
    """As `to_amount` of the product, which `Fraction` is slow to work out."""
    return min(units * GPU * gpus_per_unit.numerator // gpus_per_unit.denominator, MAX_GPUS * GPU)


def to_decimal(amount: int) -> Decimal:
    return Decimal(amount) / GPU


def to_gpus(amount: int) -> int | float:
    return amount // GPU if amount % GPU == 0 else amount / GPU


def show(amount: int) -> str:
    return f"{to_decimal(amount):f}"


def with_total(by_model: Mapping[str, int]) -> Amounts:
    return {**by_model, ANY: sum(by_model.values())} if by_model else {}


def by_model(amounts: Amounts) -> Amounts:
    return {model: amount for model, amount in amounts.items() if model != ANY}


def widest(alternatives: Iterable[Amounts]) -> Amounts:
    """The least that covers whichever of the alternatives comes true."""
    result: Amounts = {}
    for amounts in alternatives:
        for model, amount in amounts.items():
            result[model] = max(amount, result.get(model, 0))
    return result


def covers(amounts: Amounts, demand: Amounts) -> bool:
    return all(amounts.get(model, 0) >= amount for model, amount in demand.items())


def distinct(alternatives: Iterable[Amounts]) -> list[Amounts]:
    """Without repeats and in a fixed order, so that equal sets compare equal."""
    return [dict(items) for items in sorted({tuple(sorted(amounts.items())) for amounts in alternatives})]
