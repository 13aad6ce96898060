"""What people type into the cells of a quota table. Each function raises ValueError with the cause."""

import re
from fractions import Fraction

from quotas.planner.amounts import MAX_GPUS, parse_quantity

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
# Not all of NFKC, which would read 8 with a footnote's raised 1 as 81.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_NO_LIMIT = ("unlimited", "no limit", "∞")
_LONGEST_NUMBER = 40
_PLAIN = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.ASCII)
_EITHER_WAY = re.compile(r"\+?([1-9]\d{0,2})([.,])(\d{3})")
_GROUPED = re.compile(r"\+?([1-9]\d{0,2}([ ,.'\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")


def tidy(text: str) -> str:
    """Without what cannot be seen, and the apostrophe with which a spreadsheet marks text."""
    if not text.isascii():
        text = _INVISIBLE.sub("", text.translate(_FULL_WIDTH))
    return " ".join(text.split()).removeprefix("'")


def means_no_limit(text: str) -> bool:
    return text.lower() in _NO_LIMIT


def gpus(text: str, *, point_is_decimal: bool) -> Fraction:
    if len(text) > _LONGEST_NUMBER:
        raise ValueError(f"{text[:_LONGEST_NUMBER]!r}... is too long for a number")
    digits = re.sub(r" ?gpus?$", "", text.lower())
    if (found := _EITHER_WAY.fullmatch(digits)) and not (found[2] == "." and point_is_decimal):
        whole, mark, rest = found.groups()
        fraction = digits.rstrip("0").rstrip(mark) if rest.endswith("0") else f"{found[0]}0"
        raise ValueError(f"{text!r} can be read in two ways; write {whole}{rest} or {fraction}")
    if _PLAIN.fullmatch(digits):
        number = parse_quantity(digits.replace(",", "."))
    elif found := _GROUPED.fullmatch(digits):
        number = parse_quantity(f"{found[1].replace(found[2], '')}.{found[3] or 0}")
    else:
        raise ValueError(f"{text!r} is not a number of zero or more, such as 8 or 0.5")
    if number > MAX_GPUS:
        raise ValueError(f"{text} is above the largest allowed number, {MAX_GPUS:,}")
    return number


def namespaces(text: str) -> list[str]:
    return re.findall(r"[^\s,;|]+", text.lower())
