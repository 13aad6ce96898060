"""Reads the node and pod lists of Alibaba's 2023 GPU cluster trace ("openb")."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from quotas.sandbox.errors import SandboxError

NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_spec")
WHOLE = 1000  # gpu_milli of a whole card
SEPARATORS = ",;\t|"
WHOLE_NUMBER = re.compile(r"([0-9]{1,12})(?:[.,]0{1,2})?")  # not 32.000, which may mean thousands
SCIENTIFIC = re.compile(r"[0-9](\.[0-9]{1,15})?[eE]\+?(0?[0-9]|1[01])")  # R writes 100000 as 1e+05
OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")
LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


class TraceError(SandboxError):
    pass


@dataclass(frozen=True)
class TraceNode:
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    product: str | None


@dataclass(frozen=True)
class TracePod:
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int  # 1 for a share of a card
    products: tuple[str, ...]  # none: any will do
    gpu_milli: int = WHOLE  # of each card

    @property
    def thousandths(self) -> int:
        return self.gpus * self.gpu_milli

    @property
    def cores(self) -> int:
        """In gpu-manager's unit, the hundredth of a card, rounded up."""
        return -(-self.thousandths // 10)


@dataclass(frozen=True)
class _Row:
    place: str
    cells: dict[str, str]

    def number(self, column: str) -> int:
        text = self.cells[column]
        if SCIENTIFIC.fullmatch(text) and Decimal(text) % 1 == 0:
            return int(Decimal(text))
        return int(self.checked(column, text, WHOLE_NUMBER, "a whole number in plain digits")[1])

    def name(self, column: str) -> str:
        return self.checked(column, self.cells[column], OBJECT_NAME, "a Kubernetes name (a-z, 0-9, '-', '.')")[0]

    def product(self, column: str, text: str) -> str:
        return self.checked(column, text.strip(), LABEL_VALUE, "a GPU model (letters, digits, '-', '_', '.')")[0]

    def checked(self, column: str, text: str, form: re.Pattern[str], expected: str) -> re.Match[str]:
        if match := form.fullmatch(text):
            return match
        raise TraceError(f"{self.place}: {column} is {text!r}; expected {expected}")


def read_nodes(path: Path) -> list[TraceNode]:
    nodes = []
    for row in _rows(path, NODE_COLUMNS):
        gpus = row.number("gpu")
        product = row.product("model", row.cells["model"]) if gpus else None
        nodes.append(TraceNode(row.name("sn"), row.number("cpu_milli"), row.number("memory_mib"), gpus, product))
    return nodes


def read_pods(path: Path) -> list[TracePod]:
    return [
        TracePod(
            row.name("name"),
            row.number("cpu_milli"),
            row.number("memory_mib"),
            row.number("num_gpu"),
            tuple(sorted({row.product("gpu_spec", text) for text in row.cells["gpu_spec"].split("|") if text})),
            _gpu_milli(row),
        )
        for row in _rows(path, POD_COLUMNS)
    ]


def _gpu_milli(row: _Row) -> int:
    gpus = row.number("num_gpu")
    if not gpus or not row.cells.get("gpu_milli"):
        return WHOLE
    milli = row.number("gpu_milli")
    if milli != WHOLE and not (gpus == 1 and 0 < milli < WHOLE):
        expected = f"1 to {WHOLE}" if gpus == 1 else f"{WHOLE}, as the pod has several GPUs"
        raise TraceError(f"{row.place}: gpu_milli is {row.cells['gpu_milli']!r}; expected {expected}")
    return milli


def _rows(path: Path, columns: tuple[str, ...]) -> list[_Row]:
    """The rows under the header. The first of `columns` names the row, and must not repeat."""
    header, records = _table(path, columns)
    rows: dict[str, _Row] = {}
    for line, cells in records:
        place = f"{path}, line {line}"
        if len(cells) != len(header):
            raise TraceError(f"{place}: {len(cells)} values under a header of {len(header)}")
        row = _Row(place, dict(zip(header, cells, strict=True)))
        name = row.name(columns[0])
        if name in rows:
            raise TraceError(f"{place}: {name!r} is listed twice")
        rows[name] = row
    if not rows:
        raise TraceError(f"{path}: no rows under the header")
    return list(rows.values())


def _table(path: Path, columns: tuple[str, ...]) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header, and the records after it. The separator is the one that reveals the columns."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TraceError(f"{path}: not UTF-8 text; save it as CSV in UTF-8") from error
    missing = list(columns)
    for separator in SEPARATORS:
        records = _records(path, text, separator)
        for _, cells in records:
            header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
            missing = min(missing, [column for column in columns if column not in header], key=len)
            if not missing:
                return header, records
    raise TraceError(f"{path}: no header with the columns {', '.join(columns)} (missing: {', '.join(missing)})")


def _records(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise TraceError(f"{path}, line {reader.line_num}: {error}") from error
