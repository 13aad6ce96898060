"""The sheets of an XLSX workbook.

openpyxl's parts are used, and not `load_workbook`. That either loses merged cells or makes an object for every cell of
a merged range, however large, and it cannot tell an empty cell from a formula that was never calculated.
"""

import io
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from quotas.formats.importers.common import BadInputError, Note
from quotas.formats.importers.sheets import MAX_COLUMNS, MAX_ROWS, TOO_MANY_COLUMNS, TOO_MANY_ROWS, Cell, Row, Sheet

MAX_UNPACKED_BYTES = 16 * 2**20
MAX_PARTS = 1000
MAX_TAGS = 1_000_000  # of XML, about four to a cell; the time to read goes by these
MAX_MERGED_CELLS = 500_000


def read(file: str, data: bytes) -> list[Sheet]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about features that openpyxl would lose on saving
            return list(_sheets(file, _unpacked(file, data)))
    except BadInputError:
        raise
    except Exception as error:  # openpyxl has no error of its own for a damaged file
        cause = f"not a readable XLSX workbook ({error!s:.100}); save it as .xlsx or as CSV UTF-8"
        raise BadInputError(Note(cause, file)) from None


def _unpacked(file: str, data: bytes) -> io.BytesIO:
    """A copy without compression, in which no part can be larger than it claims."""
    copy, tags = io.BytesIO(), 0
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(copy, "w") as target:
        parts = source.infolist()
        if len(parts) > MAX_PARTS or sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            limits = f"{MAX_UNPACKED_BYTES // 2**20} MiB unpacked and {MAX_PARTS:,} parts"
            raise BadInputError(Note(f"a workbook is limited to {limits}; copy the table into a new one", file))
        for part in parts:
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("unusual compression")
            with source.open(part) as stream:
                content = stream.read(part.file_size)
            if (tags := tags + content.count(b"<")) > MAX_TAGS:
                cause = f"a workbook is limited to {MAX_TAGS:,} XML tags; copy the table into a new one"
                raise BadInputError(Note(cause, file))
            target.writestr(part.filename, content)
    return copy


def _sheets(file: str, archive: io.BytesIO) -> Iterator[Sheet]:
    reader: Any = ExcelReader(archive, read_only=True, data_only=True, keep_links=False)
    reader.read_manifest()
    reader.read_strings()
    reader.read_workbook()
    apply_stylesheet(reader.archive, reader.wb)
    percentages, room = _percent_styles(reader.wb), MAX_ROWS
    for part, entry in {link.target: entry for entry, link in reader.parser.find_sheets()}.items():
        sheet = Sheet(file, entry.name, hidden=entry.state != "visible")
        if not sheet.hidden:
            xml = reader.archive.read(part)
            # Rows that end in a value are not empty, and counting them is far quicker than parsing them.
            if xml.count(b"</v></c></row>") + xml.count(b"</is></c></row>") > room:
                raise sheet.error(TOO_MANY_ROWS)
            dates = reader.wb._date_formats
            parser = _Parser(io.BytesIO(xml), reader.shared_strings, data_only=True, date_formats=dates)
            _fill(sheet, parser, percentages, room)
            room -= len(sheet.rows)
        yield sheet


class _Parser(WorkSheetParser):
    def parse_cell(self, element: Any) -> Any:
        return {**super().parse_cell(element), "formula": element.find(FORMULA_TAG) is not None}


def _percent_styles(workbook: Any) -> set[int]:
    formats = BUILTIN_FORMATS | dict(enumerate(workbook._number_formats, start=BUILTIN_FORMATS_MAX_SIZE))
    return {index for index, style in enumerate(workbook._cell_styles) if "%" in formats.get(style.numFmtId, "")}


def _fill(sheet: Sheet, parser: Any, percentages: set[int], room: int) -> None:
    for number, found in parser.parse():
        cells = {item["column"] - 1: cell for item in found if (cell := _cell(item, percentages)) != Cell()}
        hidden = parser.row_dimensions.pop(str(number), {}).get("hidden") in ("1", "true")
        if cells:
            if len(sheet.rows) >= room:
                raise sheet.error(TOO_MANY_ROWS)
            if max(cells) >= MAX_COLUMNS:
                raise sheet.error(TOO_MANY_COLUMNS, number)
            sheet.rows.append(Row(number, cells, hidden=hidden))
    sheet.rows.sort(key=lambda row: row.number)
    _spread(sheet, parser.merged_cells.mergeCell if parser.merged_cells else [])


def _cell(item: dict[str, Any], percentages: set[int]) -> Cell:
    value = item["value"]
    if value is None:
        uncalculated = item["formula"] and item["data_type"] != "str"  # `str` is a result of ""
        return Cell(fault="is a formula with no saved result; open the file and save it again" if uncalculated else "")
    if item["data_type"] == "e":
        return Cell(str(value), fault=f"holds the error {value!s:.20}")
    if isinstance(value, date | time | timedelta):
        return Cell(str(value), fault="is a date or a time; format the cell as a number or as text, and type it again")
    if isinstance(value, str | bool):
        return Cell(str(value))
    if item["style_id"] in percentages:
        return Cell(f"{value:.0%}", fault="is a percentage; give a number of GPUs")
    # Programs that write formulas and cannot calculate them save 0.
    doubt = "is a formula with a saved result of 0; if that is wrong, recalculate and save the file"
    # A spreadsheet shows 15 digits, which hides the error in 0.1 + 0.2.
    return Cell(f"{value:.15g}", point_is_decimal=True, doubt=doubt if item["formula"] and not value else "")


def _spread(sheet: Sheet, ranges: list[Any]) -> None:
    """A merged cell's value is stored at its top left, and meant for each of its rows."""
    numbers, work = [row.number for row in sheet.rows], 0
    for merged in ranges:
        rows = sheet.rows[bisect_left(numbers, merged.min_row) : bisect_right(numbers, merged.max_row)]
        columns = range(merged.min_col - 1, min(merged.max_col, MAX_COLUMNS))
        if (work := work + len(rows) * max(1, len(columns))) > MAX_MERGED_CELLS:
            raise sheet.error(f"a sheet is limited to {MAX_MERGED_CELLS:,} merged cells")
        if rows and rows[0].number == merged.min_row and (first := rows[0].cells.get(columns.start)):
            for row in rows:
                row.cells.update(dict.fromkeys(columns, Cell(merged=True)))
                row.cells[columns.start] = first._replace(merged=row is not rows[0])
