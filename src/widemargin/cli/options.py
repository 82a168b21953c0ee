"""Arguments that several commands take."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

if TYPE_CHECKING:
    from widemargin.tables.reading.options import ReadOptions

# Options that `--help` lists under one heading.
_reading = partial(Option, rich_help_panel="Reading the file (detected, unless given)")
rare = partial(Option, rich_help_panel="Rare classes")
machine = partial(Option, rich_help_panel="Time and machines")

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
    Option(
        "--target",
        "-t",
        metavar="COLUMN",
        help="The column to predict: its name, its position from 1, or 'last'.",
    ),
]
Encoding = Annotated[
    str | None, _reading(metavar="NAME", help="The text's encoding, such as cp1252.")
]
Separator = Annotated[
    str | None,
    _reading(metavar="CHARACTER", callback=_separator, help="What separates the fields."),
]
Header = Annotated[bool | None, _reading(help="Whether a row names the columns.")]
HeaderRow = Annotated[
    int | None, _reading(min=1, metavar="N", help="The line or row that names the columns.")
]
Missing = Annotated[
    list[str] | None,
    _reading(metavar="TEXT", help="What marks a missing value, such as -999. Can be repeated."),
]
Sheet = Annotated[
    str | None, _reading(metavar="NAME", help="The name or position of a workbook's sheet.")
]
DecimalComma = Annotated[
    bool | None, _reading("--decimal-comma/--decimal-point", help="How to read 1,234 and 1.234.")
]
DayFirst = Annotated[
    bool | None, _reading("--day-first/--month-first", help="How to read 01/02/24.")
]
YearFirst = Annotated[bool, _reading("--year-first", help="Read 24-02-01 as a day in 2024.")]
AllRows = Annotated[
    bool,
    _reading("--all-rows", help="Keep rows that look like totals, or have a target such as -9999."),
]
Positive = Annotated[
    str | None,
    rare(metavar="CLASS", help="Of two classes, the one to find. Default: yes, or the rarer."),
]
Threshold = Annotated[
    float | None, rare(metavar="P", help="Predict the positive class from this probability up.")
]
Jobs = Annotated[
    int | None, machine("--jobs", "-j", metavar="N", help="Threads. Default: all cores.")
]
Device = Annotated[str, machine(metavar="NAME", help="'cpu', or 'cuda' or 'cuda:N' for a GPU.")]


def file_options(arguments: dict[str, Any]) -> "ReadOptions":
    """From a command's `locals()`."""
    from widemargin.tables.reading.options import ReadOptions

    return ReadOptions(*(arguments.get(name) for name in ReadOptions._fields))
