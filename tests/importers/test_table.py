"""Reading a quota table, as people save and type it."""

import io
import zipfile
from datetime import date

import openpyxl
import pytest

from quotas.importers import csv_sheet, table_rows, xlsx_sheets
from tests.importers.sources import convert, move_in, notes, refusal, room, sample, teams
from tests.importers.workbooks import fill, sample_rows, workbook

CLEAN = sample("table")
HEADER = "team,model,limit\n"


def test_the_sample():
    assert teams(convert("table")) == {
        "research": {"parent": None, "namespaces": [], "quotas": [{"model": "any", "limit": 1200}]},
        "vision": {
            "parent": "research",
            "namespaces": ["vision", "vision-*"],
            "quotas": [
                {"model": "a100", "guaranteed": 4, "limit": 8},
                {"model": "t4", "guaranteed": 0.5, "limit": 2.5},
            ],
        },
        "speech": {
            "parent": "research",
            "namespaces": ["speech"],
            "quotas": [{"model": "a100", "limit": 0}, {"model": "t4", "guaranteed": 1}],
        },
        "interns": {"parent": None, "namespaces": ["interns"], "quotas": []},
    }
    assert notes(convert("table")) == (
        "in: row 6: column C (limit): is empty, which means no limit; 0 would forbid the model\n"
        "in: row 7: column B (model): is empty, so interns may use no GPUs"
    )


def test_an_empty_limit_allows_and_zero_forbids(world):
    move_in(world, convert("table"))
    assert [room(world, "speech", node) for node in ("a100-1", "t4-1")] == [0, "unlimited"]
    assert [room(world, namespace) for namespace in ("vision-dev", "interns")] == [8, 0]


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


TEXTS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "pasted cells": CLEAN.replace(",", "\t"),
    "quoted decimal comma": CLEAN.replace("2.5", '"2,5"'),
    "thousands": CLEAN.replace("1200", '"1,200.00"'),
    "unit": CLEAN.replace(",8,", ",8 GPUs,"),
    "unlimited": CLEAN.replace("t4,,", "t4,Unlimited,"),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "a remark in another encoding": each_line(lambda line: line + ",café").encode("cp1252"),
    "letter case": CLEAN.replace("team,model,limit", "Team Name,MODEL,Limit (GPUs)")
    .replace("vision,t4", "Vision,T4")
    .replace("any", "Any")
    .replace("speech,research", "Speech,RESEARCH"),
    "title and empty rows": 'sep=,\n"GPU quotas; by team; 2030"\n,,,\n' + CLEAN.replace("\n", "\n\n,,,,,\n"),
    "padding": each_line(lambda line: ", ".join(f'"{text}\u00a0" ' for text in line.split(","))),
    "other order": each_line(lambda line: ",".join(["", *reversed(line.split(","))])),
    "blank team cells": CLEAN.replace("vision,t4,2.5,0.5,vision vision-*,research", ",t4,2.5,0.5,,"),
    "namespaces over rows": CLEAN.replace("vision vision-*", "vision", 1).replace("vision vision-*", "vision-*"),
    "footer": CLEAN + "Total,,1210.5,5.5,,\n# checked, twice, by us\nSaved on Monday\n",
    "units": CLEAN.replace("parent\n", "parent\n,,GPUs,GPUs,,\n"),
    "code fence": f"```csv\n{CLEAN}```",
    "full width": CLEAN.replace("1200", "\uff11\uff12\uff10\uff10"),
    "repeated header": CLEAN.replace("speech,a100", CLEAN.splitlines()[0] + "\nspeech,a100"),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_in_any_form_gives_the_same_document(form):
    assert TEXTS[form] != CLEAN
    assert convert("table", TEXTS[form]).document == convert("table").document


def merge(cells, value):
    return lambda book, sheet: sheet.merge_range(cells, value)


def styled(cell, value, number_format):
    return lambda book, sheet: sheet.write(cell, value, book.add_format({"num_format": number_format}))


def more_sheets(book, sheet):
    fill(book.add_worksheet("Read me"), [["Ask the platform team"]])
    fill(old := book.add_worksheet("Old"), sample_rows())
    old.hide()


WORKBOOKS = {
    "plain": lambda book, sheet: None,
    "merged team": merge("A3:A4", "vision"),
    "merged parent": merge("F3:F6", "research"),
    "merged to the last column": merge("A9:XFD9", "Ask before you edit"),
    "formula": lambda book, sheet: sheet.write_formula("C3", "=D3*2", None, 8),
    "number as text": lambda book, sheet: sheet.write("C4", "2,5"),
    "float error": lambda book, sheet: sheet.write("C4", 2.499999999999999),
    "fault in another column": lambda book, sheet: sheet.write_formula("H3", "=1/0", None, "#DIV/0!"),
    "more sheets": more_sheets,
}


@pytest.mark.parametrize("form", WORKBOOKS)
def test_a_workbook_in_any_form_gives_the_same_document(form):
    assert convert("table", workbook(WORKBOOKS[form])).document == convert("table").document


def test_tables_on_several_sheets_are_read_together():
    header, *rows = sample_rows()
    data = workbook(lambda book, _: fill(book.add_worksheet("More"), [header, *rows[3:]]), [header, *rows[:3]])
    assert convert("table", data).document == convert("table").document


def test_what_is_skipped_or_changed_is_noted():
    text = "team,model,limit,guarenteed,parent\nComputer Vision,a100,0.33333333,1,labs\nTotal,,4\n"
    assert notes(convert("table", text)).splitlines() == [
        "in: row 1: column D: left out: 'guarenteed' is not read; did you mean 'guaranteed'?",
        "in: row 2: column A (team): 'Computer Vision' is read as Computer-Vision",
        "in: row 2: column C (limit): rounded down to 0.333333",
        "in: row 2: column E (parent): labs has no row, so unless it exists it is created with no limit of its own",
        "in: row 3: skipped: it is a total",
    ]
    assert teams(convert("table", text))["labs"] == {}
    assert "sheet Old: skipped: it is hidden" in notes(convert("table", workbook(more_sheets)))
    assert "row 3: sheet Quotas: is hidden" in notes(
        convert("table", workbook(lambda _, sheet: sheet.set_row(2, options={"hidden": True})))
    )
    assert "saved result of 0" in notes(convert("table", workbook(lambda _, sheet: sheet.write_formula("C5", "=9"))))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the input is empty"),
        ("a,b\n1,2", "no row names the columns team, model and limit"),
        ("Quotas\nteam;model;max\n", "row 2: the header has no column limit, only 'team', 'model', 'max'"),
        ("team,model,limit,Limit\n", "row 1: column D: limit is also in column C"),
        (HEADER + "=1+1,a100,1", "row 2: column A (team): '=1+1' is not a name"),
        (HEADER + "=1 + 1", "row 2: column A (team): '=1 + 1' is not a name"),
        (HEADER + "#REF!,a100,1", "row 2: column A (team): '#REF!' is not a name"),
        (HEADER + "a,<script>,1", "row 2: column B (model): '<script>' is not a name"),
        (HEADER + ",a100,1", "row 2: column A (team): is empty"),
        (HEADER + "a,t4,1\nTotal,,1\n,a100,1", "row 4: column A (team): is empty"),
        (HEADER + "a,,1", "row 2: column B (model): is empty"),
        (HEADER + "a,t4", "row 2: column C (limit): the row ends before"),
        (HEADER + "a,t4,2,5", "row 2: has 4 cells and the header has 3"),
        ("team,model,limit,guaranteed\na,t4,9,\nb,t4,8,5,", "row 3: has 5 cells"),
        (HEADER + 'a,t4,"1,200"', "row 2: column C (limit): '1,200' can be read in two ways; write 1200 or 1,2"),
        ("team;model;limit\na;t4;1.000", "row 2: column C (limit): '1.000' can be read in two ways; write 1000 or 1"),
        *(
            (f"{HEADER}a,t4,{text}", "row 2: column C (limit): ")
            for text in ("-", "-1", "none", "5%", "8k", "8¹", "1e99")
        ),
        (HEADER + "a,t4,1\n\nA,T4,1", "row 4: column B (model): A already has a row for t4 (row 2)"),
        (HEADER + 'a,t4,1\n"b,t4,1\nc,t4,1', "row 3: not valid CSV"),
        (HEADER.encode("utf-16"), "save it as CSV UTF-8"),
        (b"\xd0\xcf\x11\xe0", "an .xls file or has a password"),
        (b"PK\x03\x04 cut short", "not a readable XLSX workbook"),
        (CLEAN.replace("8,4", "8,9"), "row 3: column D (guaranteed): the guarantee of 9 is above the limit of 8"),
        (CLEAN.replace(",interns,", ",speech,"), "row 7: column E (namespaces): namespace 'speech' has two owners"),
        (CLEAN.replace(",interns,", ",**interns**,"), "row 7: column E (namespaces): holds **"),
        (CLEAN.replace("1200,,,", "1200,,,vision"), "row 2: column F (parent): the parents form a cycle"),
        (CLEAN + "speech,h100,1,,,vision", "row 8: column F (parent): is 'vision', but row 5 gives this team"),
    ],
)
def test_a_fault_is_placed(text, message):
    assert message in refusal("table", text)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (merge("C3:C4", 8), "row 4: sheet Quotas: column C (limit): is merged"),
        (styled("C4", date(2030, 5, 2), "d.m"), "row 4: sheet Quotas: column C (limit): is a date"),
        (styled("C4", 0.5, "0.0%"), "column C (limit): is a percentage"),
        (lambda _, sheet: sheet.write_formula("A3", "=X", None, "#NAME?"), "column A (team): holds the error #NAME?"),
        (lambda _, sheet: sheet.write_string("A3", "=1+1"), "column A (team): '=1+1' is not a name"),
        (lambda book, _: fill(book.add_worksheet("Copy"), sample_rows()), "for any (in, sheet Quotas, row 2)"),
        (lambda _, sheet: sheet.write("XFD2", 1), "limited to 256 columns"),
    ],
)
def test_a_fault_in_a_workbook_is_placed(edit, message):
    assert message in refusal("table", workbook(edit))


def test_a_formula_that_was_never_calculated_is_not_an_empty_limit():
    book, file = openpyxl.load_workbook(io.BytesIO(workbook())), io.BytesIO()
    book.active["C3"] = "=D3*2"
    book.save(file)
    assert "row 3: sheet Quotas: column C (limit): is a formula with no saved" in refusal("table", file.getvalue())


def with_sheet(change):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook())) as source, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, change(source.read(name)) if name.endswith("sheet1.xml") else source.read(name))
    return file.getvalue()


def test_a_small_workbook_cannot_grow_without_bound():
    assert "16 MiB unpacked" in refusal("table", with_sheet(lambda xml: xml + b" " * xlsx_sheets.MAX_UNPACKED_BYTES))
    assert "500,000 XML tags" in refusal("table", with_sheet(lambda xml: xml + b"<c/>" * xlsx_sheets.MAX_TAGS))
    entity = with_sheet(lambda xml: xml.replace(b"<worksheet", b'<!DOCTYPE a [<!ENTITY b "c">]><worksheet'))
    assert "not a readable XLSX workbook (EntitiesForbidden" in refusal("table", entity)
    vast = b'</sheetData><mergeCells><mergeCell ref="H1:XFD1048576"/></mergeCells>'
    assert teams(convert("table", with_sheet(lambda xml: xml.replace(b"</sheetData>", vast))))


def test_rows_are_limited(monkeypatch):
    assert "limited to 20,000 rows" in refusal("table", HEADER + "a,t4,1\n" * 20_000)
    assert "limited to 200,000 cells" in refusal("table", HEADER + ("1," * 250 + "\n") * 2001)
    for module in (csv_sheet, table_rows, xlsx_sheets):
        monkeypatch.setattr(module, "MAX_ROWS", len(sample_rows()))
    assert teams(convert("table", workbook()))
    assert "rows that are not empty" in refusal("table", workbook(lambda _, sheet: sheet.write("A9", "x")))
    assert "rows that are not empty" in refusal("table", workbook(), CLEAN)
