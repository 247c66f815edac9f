"""Workbooks as Excel and other programs save them."""

import tracemalloc
import zipfile

import openpyxl
import pytest
from etils import epath

from mixmatch_jax.data.tables.workbook import workbook_table
from mixmatch_jax.errors import UserError

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


def write(path, rows, *replacements, shared_strings=()):
    """Writes a workbook, and then replaces pieces of its XML."""
    book = openpyxl.Workbook()
    for row in [["sentence", "label"], *rows]:
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    if shared_strings:
        items = "".join(f"<si><t>{text}</t></si>" for text in shared_strings)
        parts["xl/strings.xml"] = f'<sst xmlns="{MAIN}">{items}</sst>'
        kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
        listed = f'<Override PartName="/xl/strings.xml" ContentType="{kind}"/><Default'
        parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("<Default", listed, 1)
    for old, new in replacements:
        assert any(old in text for text in parts.values())
        parts = {name: text.replace(old, new) for name, text in parts.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return path


def cells(path):
    table = workbook_table(epath.Path(path), ["sentence", "label"])
    return [(row.text("sentence"), row.text("label")) for row in table.rows]


def last_row(xml):
    return "</sheetData>", f"{xml}</sheetData>"


def test_escaped_characters_are_read_as_excel_shows_them(tmp_path):
    row = '<row r="3"><c r="A3" t="s"><v>0</v></c><c r="B3" t="s"><v>1</v></c></row>'
    path = write(
        tmp_path / "a.xlsx",
        [["Cotton_x000D_\nshirt", "Shirts_x000D_\n"]],
        last_row(row),
        shared_strings=["tile_x005F_x0041_.png", "a_x0009_b _xD83D__xDE00_"],
    )
    assert cells(path) == [("Cotton\nshirt", "Shirts"), ("tile_x0041_.png", "a\tb 😀")]


def test_a_formula_counts_as_its_saved_result(tmp_path):
    row = '<row r="2"><c r="A2"><f>1+1</f><v>2</v></c><c r="B2" t="str"><f>""</f><v/></c></row>'
    assert cells(write(tmp_path / "a.xlsx", [], last_row(row))) == [("2", "")]


@pytest.mark.parametrize(
    ("replacement", "label"),
    [
        (last_row('<row r="1048576"><c r="B1048576" s="0"/></row>'), ""),
        (last_row('<row r="4"><c r="XFD4" s="0"/></row>'), ""),
        (last_row('<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'), ""),
        (
            ("</sheetData>", '</sheetData><mergeCells><mergeCell ref="B2:B20000"/></mergeCells>'),
            "x",
        ),
        (("</sheetData>", '</sheetData><mergeCells><mergeCell ref="D9:M9000"/></mergeCells>'), ""),
    ],
)
def test_a_far_cell_costs_no_memory(tmp_path, replacement, label):
    path = write(tmp_path / "a.xlsx", [["a", "x"], ["b"]], replacement)
    tracemalloc.start()
    try:
        assert cells(path) == [("a", "x"), ("b", label)]
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_a_strict_workbook_and_a_damaged_sheet_are_named(tmp_path):
    strict = (MAIN, "http://purl.oclc.org/ooxml/spreadsheetml/main")
    with pytest.raises(UserError, match=r"Strict Open XML.*save it as an Excel Workbook"):
        cells(write(tmp_path / "a.xlsx", [["a", "x"]], strict))
    with pytest.raises(UserError, match="is damaged"):
        cells(write(tmp_path / "a.xlsx", [["a", "x"]], ("</sheetData>", "")))


def test_the_shared_workbooks(shared):
    assert {label for _, label in cells(shared / "faults/returns.xlsx")} == {"Shirts", "Belts"}
    assert len(cells(shared / "faults/far_cell.xlsx")) == 30
