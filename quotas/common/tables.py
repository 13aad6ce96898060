"""Tables for spreadsheets. Text stays text: nothing that is written can become a formula or a link."""

import io
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import IO

import xlsxwriter
from defusedcsv import csv

CSV = "text/csv"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
ROWS_IN_A_CHUNK = 1000
COLUMN_WIDTH = 20

Rows = Iterable[Sequence[object]]


def csv_chunks(header: Sequence[str], rows: Rows) -> Iterator[bytes]:
    remaining = chain([header], rows)
    while chunk := list(islice(remaining, ROWS_IN_A_CHUNK)):
        text = io.StringIO()
        csv.writer(text).writerows(chunk)
        yield text.getvalue().encode()


def xlsx_file(
    sheet: str, header: Sequence[str], rows: Rows, number_formats: Mapping[str, str] | None = None
) -> IO[bytes]:
    """A temporary file, at its start, that goes when it is closed. `number_formats` are by heading."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
        page = workbook.add_worksheet(sheet)
        # The workbook's own options for this would still let {=1+1} through as an array formula.
        page.add_write_handler(str, type(page).write_string)
        page.set_column(0, len(header) - 1, COLUMN_WIDTH)
        for column, heading in enumerate(header):
            if style := (number_formats or {}).get(heading):
                page.set_column(column, column, COLUMN_WIDTH, workbook.add_format({"num_format": style}))
        page.freeze_panes(1, 0)
        page.write_row(0, 0, header, workbook.add_format({"bold": True}))
        for number, row in enumerate(rows, start=1):
            page.write_row(number, 0, [None if value == "" else value for value in row])
    file.seek(0)
    return file
