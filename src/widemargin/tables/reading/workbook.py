"""Workbooks: xlsx, xlsb, xls and ods."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from widemargin.tables.cells import listed, shown
from widemargin.tables.reading.layout import Row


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


def read_sheet(path: Path, wanted: str | None) -> Iterator[Row]:
    """The rows of the sheet with that name or position, or of the only sheet with a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            merges = b"opendocument" not in file.read(100)  # calamine cannot read those of ods
            file.seek(0)
            book = CalamineWorkbook.from_filelike(file)
        names = _candidates(book, wanted)
        sheets = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in names]
    except CalamineError as error:
        raise ValueError(f"the workbook is damaged or locked ({error})") from None
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1]
    if len(tables) > 1:
        found = listed(sheet.name for sheet in tables)
        raise ValueError(f"the sheets {found} all hold tables; choose one with --sheet")
    for sheet in tables or sorted(sheets, key=lambda sheet: sheet.height)[-1:]:
        rows = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else []:
            for row in rows[top + 1 : bottom + 1] if left == right else []:
                row[left : left + 1] = rows[top][left : left + 1]  # it holds for each of its rows
        for line, cells in enumerate(rows, 1):
            yield line, list(map(_cell_text, cells))
