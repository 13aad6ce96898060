"""A trace of jobs as CSV, and the shape of the nodes to replay it on."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from typing import TypeVar

from quotas.formats.importers.table_values import tidy
from quotas.rules.amounts import ANY, GPU
from quotas.rules.demand import Node
from quotas.rules.gangs import MAX_SIZE
from quotas.rules.layout import Layout
from quotas.rules.simulation.jobs import MAX_JOBS, Job, Pods, Scenario, SimulationError

MAX_BYTES = 64 * 2**20
MAX_NODES = 20_000
MAX_SECONDS = 5 * 366 * 86400
MAX_JOB_GPUS = 100_000

_HEADINGS = {
    "team": ("team", "tenant", "vc", "namespace"),
    "submit_time": ("submit_time", "submit", "submitted", "submitted_at", "arrival"),
    "duration": ("duration", "runtime", "run_time"),
    "gpus": ("gpus", "gpu", "num_gpus", "gpu_num", "num_chips"),
    "nodes": ("nodes", "pods", "num_nodes", "node_num"),
    "model": ("model", "gpu_model", "gpu_type", "chip_type"),
    "priority": ("priority",),
    "priority_class": ("priority_class",),
    "owner_kind": ("owner_kind",),
}
_REQUIRED = ("team", "submit_time", "duration", "gpus")
_UNITS = {"": 1, "s": 1, "seconds": 1, "ms": 1e-3, "us": 1e-6}
_UNITS |= {"min": 60, "minutes": 60, "h": 3600, "hours": 3600, "days": 86400}
_COLUMNS = {
    (spelling + unit).replace("_", ""): (name, size)
    for name, spellings in _HEADINGS.items()
    for spelling in spellings
    for unit, size in _UNITS.items()
    if not unit or name in ("submit_time", "duration")
}
_FLEETSIM = {"submittime", "numchips", "durations"}  # that simulator's times are microseconds, and no heading says so
_DAY_NUMBERS = (36526, 73051)  # what a spreadsheet stores for the dates of this century
_TOTALS = ("total", "totals", "grand total", "sum")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 200  # lines
_NUMBER = re.compile(r"[+-]?(\d{1,20}([.,]\d{0,20})?|[.,]\d{1,20})(e[+-]?\d{1,2})?", re.ASCII | re.IGNORECASE)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,5}):([0-5]\d):([0-5]\d)", re.ASCII)
_SHAPE = re.compile(r"(\d{1,6})x(\d{1,4})(?::([\w.-]{1,63}))?((?:,[\w./-]+=[\w.-]*)*)", re.ASCII | re.IGNORECASE)

Value = TypeVar("Value")


def read_nodes(shapes: Sequence[str]) -> list[Node]:
    nodes: list[Node] = []
    for shape in shapes:
        if not (found := _SHAPE.fullmatch(shape)) or not int(found[1]) or not int(found[2]):
            raise SimulationError(f"{shape[:80]!r} is not a count of nodes by their GPUs, such as 22x8 or 4x8:a100")
        if len(nodes) + int(found[1]) > MAX_NODES:
            raise SimulationError(f"a replay is limited to {MAX_NODES:,} nodes")
        labels = {"nvidia.com/gpu.product": found[3]} if found[3] else {}
        labels |= dict(pair.split("=") for pair in found[4].split(",")[1:])
        numbers = range(len(nodes), len(nodes) + int(found[1]))
        nodes += [Node(f"node-{number}", labels, {"nvidia.com/gpu": int(found[2])}) for number in numbers]
    return nodes


def read(file: str, data: bytes, nodes: Sequence[Node], cluster: Layout) -> Scenario:
    """On the cluster's own nodes, unless others are given."""
    layout = Layout(cluster.rulebook, nodes, {}) if nodes else cluster
    if not (largest := max((layout.capacity(name).get(ANY, 0) for name in layout.nodes), default=0)):
        raise SimulationError("The portal knows no node with a GPU. Give the nodes to replay on, such as 22x8.")
    try:
        jobs, notes = _read(data, max(1, largest // GPU))
    except ValueError as error:
        raise SimulationError(f"{file}: {error}") from None
    return Scenario(jobs, list(layout.nodes.values()), cluster.namespaces, names_teams=True, notes=notes)


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    headings: list[str]
    columns: dict[str, tuple[int, float]]  # the index of each, and for a time its unit in seconds

    @property
    def states_time_unit(self) -> bool:
        index, unit = self.columns["submit_time"]
        return unit != 1 or _key(self.headings[index]) not in map(_key, _HEADINGS["submit_time"])


@dataclass
class _Row:
    header: _Header
    line: int
    cells: list[str]

    def text(self, column: str) -> str:
        index = self.header.columns[column][0] if column in self.header.columns else len(self.cells)
        return tidy(self.cells[index]) if index < len(self.cells) else ""

    def get(self, column: str, parse: Callable[[str], Value], default: Value | None = None) -> Value:
        try:
            if text := self.text(column):
                return parse(text)
            if default is None:
                raise ValueError("is empty")
        except ValueError as error:
            heading = tidy(self.header.headings[self.header.columns[column][0]])[:40]
            raise ValueError(f"line {self.line}: {heading}: {error}") from None
        return default

    def number(self, text: str) -> float:
        if not _NUMBER.fullmatch(text):
            raise ValueError(f"{text[:40]!r} is not a plain number, such as 90 or 1.5")
        if (found := _EITHER_WAY.fullmatch(text)) and (found[1], self.header.separator) != (".", ","):
            raise ValueError(f"{text!r} can be read in two ways; write {text.replace(found[1], '')} or {text}0")
        return float(text.replace(",", "."))

    def whole(self, column: str, least: int, most: int, default: int | None = None) -> int:
        def parse(text: str) -> int:
            if not (number := self.number(text)).is_integer() or not least <= number <= most:
                raise ValueError(f"{text} must be a whole number from {least:,} to {most:,}")
            return int(number)

        return self.get(column, parse, default)

    def duration(self, text: str) -> float:
        if clock := _CLOCK.fullmatch(text):
            return sum(int(part) * size for part, size in zip(clock.groups("0"), (86400, 3600, 60, 1), strict=True))
        if not 0 <= (seconds := self.number(text) * self.header.columns["duration"][1]) <= MAX_SECONDS:
            raise ValueError(f"{text} must be from zero to five years")
        return seconds

    def time(self, text: str) -> float | datetime:
        if _NUMBER.fullmatch(text):
            return self.number(text) * self.header.columns["submit_time"][1]
        try:
            moment = datetime.fromisoformat(text.upper().removesuffix(" UTC").replace("/", "-"))
        except ValueError:
            raise ValueError(f"{text[:40]!r} is neither a plain number nor a time such as 2030-01-31 14:05") from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _read(data: bytes, node_gpus: int) -> tuple[list[Job], list[str]]:
    if len(data) > MAX_BYTES:
        raise ValueError(f"a trace is limited to {MAX_BYTES // 2**20} MiB")
    text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("this is not UTF-8 text; save it as CSV UTF-8")
    lines = io.StringIO(text, newline="")
    header = _find_header(lines)
    jobs, dated, without_gpus, all_gpus = list[Job](), set[bool](), 0, 0
    for row in _rows(header, lines):
        if len(jobs) > 1 and row.text("team").lower() in _TOTALS and row.get("gpus", row.number) == all_gpus:
            continue
        if not (gpus := row.whole("gpus", 0, MAX_JOB_GPUS)):
            without_gpus += 1
            continue
        time = row.get("submit_time", row.time)
        dated.add(isinstance(time, datetime))
        if len(dated) > 1:
            raise ValueError(f"line {row.line}: some times of submission are numbers and some are dates")
        if len(jobs) == MAX_JOBS:
            raise ValueError(f"a trace is limited to {MAX_JOBS:,} jobs")
        jobs.append(_job(row, time.timestamp() if isinstance(time, datetime) else time, gpus, node_gpus))
        all_gpus += gpus
    if not jobs:
        raise ValueError("there is no job with a GPU in it")
    first = min(job.arrival for job in jobs)
    _check_times(header, first, max(job.arrival for job in jobs))
    notes = [f"Left out, since they use no GPU: {without_gpus:,} of the trace's jobs."] if without_gpus else []
    return [job._replace(arrival=job.arrival - first) for job in jobs], notes


def _job(row: _Row, arrival: float, gpus: int, node_gpus: int) -> Job:
    count = row.whole("nodes", 1, min(gpus, MAX_SIZE), default=min(-(-gpus // node_gpus), MAX_SIZE))
    return Job(
        row.get("team", str),
        arrival,
        row.get("duration", row.duration),
        _pods(gpus, count, row.text("model")),
        row.whole("priority", -(2**31), 2**31 - 1, default=0),
        row.text("priority_class"),
        row.text("owner_kind"),
    )


def _check_times(header: _Header, first: float, last: float) -> None:
    if last - first > MAX_SECONDS:
        raise ValueError("the jobs span over five years; if the times are not seconds, end their heading in _ms or _us")
    if _DAY_NUMBERS[0] <= first < last < _DAY_NUMBERS[1] and not header.states_time_unit:
        raise ValueError(
            f"line {header.line}: times of submission such as {first:g} may be seconds or a spreadsheet's dates; "
            "end their heading in _s or _days"
        )


@lru_cache(maxsize=4096)
def _pods(gpus: int, count: int, model: str) -> tuple[Pods, ...]:
    each, larger = divmod(gpus, count)
    sizes = +Counter({each + 1: larger, each: count - larger})
    return tuple(Pods(copies, size, "" if model.lower() == "any" else model) for size, copies in sizes.items())


def _rows(header: _Header, lines: Iterator[str]) -> Iterator[_Row]:
    uncommented = ("\n" if line.lstrip('" ').startswith("#") else line for line in lines)
    reader = csv.reader(uncommented, delimiter=header.separator, skipinitialspace=True, strict=True)
    width = len(header.headings)
    try:
        for cells in reader:
            line = header.line + reader.line_num
            if "".join(cells[width:]).strip():
                raise ValueError(f"line {line}: has {len(cells)} cells, and the header has {width}")
            if "".join(cells).strip() and cells != header.headings:
                yield _Row(header, line, cells)
    except csv.Error as error:
        line = header.line + reader.line_num
        raise ValueError(f'line {line}: not valid CSV: {error}; check that each " has its pair') from None


def _find_header(lines: Iterator[str]) -> _Header:
    """Titles and comments may stand above it."""
    nearest: set[str] = set()
    for number, line in enumerate(islice(lines, _HEADER_WITHIN), start=1):
        for separator in _SEPARATORS:
            headings = next(csv.reader([line[: 2**16]], delimiter=separator, skipinitialspace=True), [])
            keys = list(map(_key, headings))
            names = {_COLUMNS[key][0] for key in keys if key in _COLUMNS}.intersection(_REQUIRED)
            if len(names) == len(_REQUIRED):
                return _Header(number, separator, headings, _columns(number, keys))
            nearest = max(nearest, names, key=len)
    raise ValueError(f"found no header with the columns {', '.join(name for name in _REQUIRED if name not in nearest)}")


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _columns(line: int, keys: list[str]) -> dict[str, tuple[int, float]]:
    columns: dict[str, tuple[int, float]] = {}
    for index, key in enumerate(keys):
        if key in _COLUMNS and not (key == "namespace" and "team" in keys):
            name, unit = _COLUMNS[key]
            if name in columns:
                raise ValueError(f"line {line}: columns {columns[name][0] + 1} and {index + 1} both give {name}")
            columns[name] = index, _UNITS["us"] if key == "submittime" and _FLEETSIM.issubset(keys) else unit
    return columns
