"""Arguments that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

if TYPE_CHECKING:
    from widemargin.tables.reading.options import ReadOptions

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _separator(text: str | None) -> str | None:
    character = text and _SEPARATORS.get(text.lower(), text)
    if character is not None and (len(character) != 1 or character in '"\r\n'):
        raise BadParameter("give one character, 'tab' or 'space'")
    return character


ModelPath = Annotated[Path, Argument(help="A model file.")]
DataPath = Annotated[
    Path, Argument(help="CSV, TSV, a workbook, Parquet or a folder of it, ARFF, or LIBSVM text.")
]
Target = Annotated[
    str | None,
    Option("--target", "-t", help="The column of answers: a name, or a position from 1, or -1."),
]
Encoding = Annotated[str | None, Option(help="Of the text, such as cp1252; by default, detected.")]
Separator = Annotated[
    str | None, Option(callback=_separator, help="Between fields; by default, detected.")
]
Header = Annotated[bool | None, Option(help="Whether a row names the columns.")]
HeaderRow = Annotated[
    int | None, Option(min=1, help="The line or row that names the columns; by default, detected.")
]
Missing = Annotated[
    list[str] | None, Option(help="What marks a missing value, such as -999. Can be repeated.")
]
Sheet = Annotated[str | None, Option(help="The name or position of a workbook's sheet.")]
DecimalComma = Annotated[
    bool | None, Option("--decimal-comma/--decimal-point", help="How to read 1,234 and 1.234.")
]
DayFirst = Annotated[bool | None, Option("--day-first/--month-first", help="How to read 01/02/24.")]
YearFirst = Annotated[bool, Option("--year-first", help="Read 24-02-01 as a day in 2024.")]
AllRows = Annotated[
    bool, Option("--all-rows", help="Keep rows that look like totals, or whose target is wild.")
]
Positive = Annotated[
    str | None,
    Option(metavar="CLASS", help="Of two classes, the one to find. Default: yes, or the rarer."),
]
Threshold = Annotated[
    float | None, Option(help="Predict the positive class from this probability up.")
]
Jobs = Annotated[int | None, Option("--jobs", "-j", help="Threads; by default, all cores.")]
Device = Annotated[str, Option(help="'cpu', or 'cuda' or 'cuda:N' for a GPU.")]


def file_options(arguments: dict[str, Any]) -> "ReadOptions":
    """From a command's `locals()`."""
    from widemargin.tables.reading.options import ReadOptions

    return ReadOptions(*(arguments.get(name) for name in ReadOptions._fields))
