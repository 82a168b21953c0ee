"""Workbooks: xlsx, xlsb, xls and ods."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from widemargin.tables.cells import listed, shown
from widemargin.tables.reading.layout import Row

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def _cell_text(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    return text + "0" if re.search(r"\.\d{3}$", text) else text  # 1.234 could mean 1234


def _candidates(book: Any, wanted: str | None) -> list[str]:
    """The sheets that may hold the table. A hidden one is read only if it is named."""
    from python_calamine import SheetVisibleEnum

    names = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    if wanted is None:
        return names or book.sheet_names
    keys = {str(position): name for position, name in enumerate(names, 1)}
    keys |= {name.lower(): name for name in book.sheet_names}
    if wanted.lower() not in keys:
        raise ValueError(f"there is no sheet {shown(wanted)}, only {listed(names)}")
    return [keys[wanted.lower()]]


def _find_ods_merges(path: Path, sheet: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The first and last cell of each range that is merged down. calamine lacks this for ods."""
    with zipfile.ZipFile(path) as archive:
        if b"number-rows-spanned" not in (content := archive.read("content.xml")):
            return

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    tables, top = ElementTree.fromstring(content).iter(f"{_ODS}table"), 0
    for row in next(t for t in tables if t.get(f"{_ODS}name") == sheet).iter(f"{_ODS}table-row"):
        left = 0
        for cell in row:
            if (height := count(cell, "rows-spanned")) > 1:
                yield (top, left), (top + height - 1, left + count(cell, "columns-spanned") - 1)
            left += count(cell, "columns-repeated")
        top += count(row, "rows-repeated")


def read_sheet(path: Path, wanted: str | None) -> Iterator[Row]:
    """The rows of the sheet with that name or position, or of the only sheet with a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            is_ods = b"opendocument" in file.read(100)
            file.seek(0)
            book = CalamineWorkbook.from_filelike(file)
        names = _candidates(book, wanted)
        sheets = [book.get_sheet_by_name(name, load_merged_cells=not is_ods) for name in names]
    except CalamineError as error:
        raise ValueError(f"the workbook is damaged or locked ({error})") from None
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1]
    if len(tables) > 1:
        found = listed(sheet.name for sheet in tables)
        raise ValueError(f"the sheets {found} all hold tables; choose one with --sheet")
    for sheet in tables or sorted(sheets, key=lambda sheet: sheet.height)[-1:]:
        rows = sheet.to_python(skip_empty_area=False)
        merges = _find_ods_merges(path, sheet.name) if is_ods else sheet.merged_cell_ranges
        for (top, left), (bottom, right) in merges:
            for row in rows[top + 1 : bottom + 1] if left == right else []:
                row[left : left + 1] = rows[top][left : left + 1]  # it holds for each of its rows
        for line, cells in enumerate(rows, 1):
            yield line, list(map(_cell_text, cells))
