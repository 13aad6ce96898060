"""What the formats of Kubernetes' objects share."""

import msgspec


class Wire(msgspec.Struct, rename="camel", gc=False):
    """Decoded JSON has no cycles, so the garbage collector need not walk it."""


def storable(text: str, most: int = 320) -> str:
    """The API server lets a pod's author put anything in some fields, and PostgreSQL stores no NUL."""
    return text[:most].replace("\0", "\N{REPLACEMENT CHARACTER}")


class Requirement(Wire):
    key: str
    operator: str
    values: list[str] | None = None

    def as_list(self, key: str) -> list[object]:
        return [storable(key), storable(self.operator), [storable(value) for value in self.values or ()]]
