from enum import StrEnum
from typing import NamedTuple


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    BROKEN = "BROKEN"
    UNKNOWN = "unknown"  # it could not be checked


class Finding(NamedTuple):
    level: Level
    text: str
    fix: str = ""


def ok(text: str) -> Finding:
    return Finding(Level.OK, text)


def warning(text: str, fix: str) -> Finding:
    return Finding(Level.WARNING, text, fix)


def broken(text: str, fix: str) -> Finding:
    return Finding(Level.BROKEN, text, fix)


def unknown(text: str, fix: str = "") -> Finding:
    return Finding(Level.UNKNOWN, text, fix)
