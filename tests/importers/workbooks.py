import csv
import io
import re

import xlsxwriter

from tests.importers.sources import sample


def sample_rows():
    rows = csv.reader(sample("table").splitlines())
    return [[float(text) if re.fullmatch(r"[\d.]+", text) else text or None for text in row] for row in rows]


def workbook(edit=lambda book, sheet: None, rows=None):
    """The sample in a sheet called Quotas, after `edit`."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True, "strings_to_formulas": False}) as book:
        sheet = book.add_worksheet("Quotas")
        fill(sheet, sample_rows() if rows is None else rows)
        edit(book, sheet)
    return file.getvalue()


def fill(sheet, rows):
    for number, row in enumerate(rows):
        sheet.write_row(number, 0, row)
