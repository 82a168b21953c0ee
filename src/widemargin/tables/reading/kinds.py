"""What a column of cells holds: numbers, dates or text; and which of its cells are gaps."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from widemargin.tables.cells import GAP_WORDS, distinct, has_no_value, is_missing, tidy
from widemargin.tables.reading.spellings import Readings, read_date, read_number
from widemargin.tables.reading.units import find_factors, find_unit, is_currency

READERS = {"number": read_number, "date": read_date}
_BY_TYPE = {"i": "number", "u": "number", "f": "number", "m": "number", "M": "date"}
_SAMPLE_CELLS = 2000
_FEW = 20  # different texts, which may as well be categories
_SLIPS = 0.1  # the share of a column's cells that can be mistakes
_THOUSAND = re.compile(r"(?<!\d)[1-9]\d{0,2}\.\d{3}\s")
_CODES = re.compile(r"(?:(?!\d{3}[KkM])\d+[A-Za-z]? )++")
_ANSWERS = [{"yes", "no"}, {"y", "n"}, {"true", "false"}, {"t", "f"}]


def cell_arrays(frame: pd.DataFrame, names: list[Any]) -> Iterator[tuple[Any, np.ndarray]]:
    """Columns as arrays. A table may have 50,000, and each Series costs more than its cells."""
    return zip(names, frame[names].to_numpy(object, copy=True, na_value=np.nan).T, strict=True)


def plain_numbers(cells: np.ndarray) -> tuple[np.ndarray, bool] | None:
    """The values, and whether any has a decimal point, if Python reads them all beyond doubt."""
    try:
        values = cells.astype(np.float64)
        text = "\n".join([cell for cell in cells.tolist() if not isinstance(cell, float)]) + "\n"
    except (ValueError, TypeError):
        return None
    points = text.count(".")
    is_doubtful = "_" in text or points == len(_THOUSAND.findall(text)) > 0
    return None if is_doubtful else (values, points > 0)


class ParsedColumn:
    """All readings of a column's cells. Row i has `cells[codes[i]]`; other arrays go by cell."""

    def __init__(self, column: np.ndarray, kind: str, missing: Collection[str]) -> None:
        self.codes, cells = pd.factorize(column)
        self.cells, read = [*cells.tolist(), ""], READERS[kind]  # a gap has the code -1
        self.counts = np.bincount(self.codes % len(self.cells), minlength=len(self.cells))
        self.blank = np.zeros(len(self.cells), bool)
        readings, affix_codes = [], []
        self.affixes: dict[tuple[str, str], int] = {}
        for place, cell in enumerate(self.cells):
            if isinstance(cell, float) and kind == "number":
                found = Readings((cell, cell))
            elif (text := tidy(cell)) in missing or has_no_value(text):
                found, self.blank[place] = read(""), True
            else:
                found = read(text)
            readings.append(found.values)
            affix_codes.append(self.affixes.setdefault(found[1:], len(self.affixes)))
        self.readings, self.affix_codes = np.array(readings), np.array(affix_codes)
        self.readable = ~np.isnan(self.readings).all(axis=1)
        self.bare = self.readable & (self.affix_codes == self.affixes["", ""])

    @property
    def possible(self) -> set[int]:
        """The ways of reading that suit every readable cell."""
        return set(np.flatnonzero(~np.isnan(self.readings[self.readable]).any(axis=0)).tolist())

    def usual_unit(self) -> str:
        rows = np.bincount(self.affix_codes, self.counts * self.readable).astype(int).tolist()
        return find_unit(dict(zip(self.affixes, rows, strict=True)))

    def factors(self, unit: str) -> np.ndarray:
        return np.array(find_factors(self.affixes, unit))[self.affix_codes]

    def lacks_unit(self, unit: str) -> np.ndarray:
        """The numbers without the column's suffix, unless so few that it was merely forgotten."""
        bare = self.bare & (np.nansum(self.readings, axis=1) != 0) & (not is_currency(unit))
        return bare & (self.counts[bare].sum() > max(1, _SLIPS * self.counts[self.readable].sum()))


def _are_codes(parsed: ParsedColumn) -> bool:
    """Seats and grades, such as 7K and 8B, lack the decimals and the hundreds of real amounts."""
    text = " ".join(map(tidy, compress(parsed.cells, parsed.readable)))
    is_mixed = len({*parsed.affix_codes[parsed.readable]}) > 1 and re.search(r"[BbGMT]", text)
    return bool(is_mixed and _CODES.fullmatch(text + " "))


def _find_alien(parsed: ParsedColumn) -> np.ndarray:
    """The cells whose suffixes make them codes, such as 2a, and not numbers."""
    suffixed, different = parsed.readable & ~parsed.bare, np.count_nonzero(~parsed.blank)
    recurs = 2 * different <= parsed.counts[~parsed.blank].sum()
    # Measurements in several units are numbers, to be refused; they must not pass for names.
    has_marks = [bool(re.search(r"[., ]", cell)) for cell in compress(parsed.cells, suffixed)]
    if not recurs and len(parsed.affixes) <= 4 and 3 * sum(has_marks) > len(has_marks):
        return np.zeros_like(suffixed)
    unit = parsed.usual_unit()
    return parsed.readable & np.isnan(parsed.factors(unit)) | parsed.lacks_unit(unit)


def _holds(kind: str, parsed: ParsedColumn) -> bool:
    """Whether a column is of that kind, apart from mistakes, which will be refused."""
    filled, counts, faults = ~parsed.blank, parsed.counts, ~parsed.blank & ~parsed.readable
    if kind == "number" and any(suffix for _, suffix in parsed.affixes):
        if _are_codes(parsed):
            return False
        faults |= _find_alien(parsed)
    if faults.any() and filled.sum() <= _FEW and counts[faults].max() > 1:
        return False  # such as 1, 2, 3 and "4+"
    is_one_slip = faults.sum() == counts[faults].sum() == 1 and filled.sum() > 3
    share = min(faults[filled].mean(), np.average(faults, weights=counts * filled))
    return bool(is_one_slip or share <= _SLIPS)


def _kind(cells: np.ndarray, missing: Collection[str]) -> str:
    sample = cells[~pd.isna(cells)]
    sample = sample[:: max(1, len(sample) // _SAMPLE_CELLS)]
    if plain_numbers(sample) is not None:
        return "number"
    for kind in READERS:
        parsed = ParsedColumn(sample, kind, missing)
        if parsed.blank.all():
            return "number" if all(is_missing(tidy(cell)) for cell in parsed.cells) else "text"
        if _holds(kind, parsed):
            return kind
    return "text"


def infer_kinds(frame: pd.DataFrame, missing: Collection[str] = ()) -> dict[Any, str]:
    """For each column "number", "date" or "text": what nearly all of its cells are."""
    kinds = {
        name: "text" if dtype.name == "category" else _BY_TYPE.get(dtype.kind, "")
        for name, dtype in frame.dtypes.items()
    }
    untyped = [name for name, kind in kinds.items() if not kind]
    return kinds | {name: _kind(cells, missing) for name, cells in cell_arrays(frame, untyped)}


def as_text(column: pd.Series, missing: Collection[str] = ()) -> pd.Categorical:
    """Tidied text. Only an empty cell, or one in `missing`, is a gap as yet."""
    codes, texts = distinct(column)
    return pd.Categorical([text if text and text not in missing else None for text in texts])[codes]


def _shape(text: str) -> tuple[int, bool, bool]:
    return len(text), text.isupper(), text.islower()


def without_gap_marks(column: pd.Series, kept: Collection[str] = ()) -> pd.Series:
    """A column of categories, in which the marks of a gap are gaps, except those in `kept`.

    A word such as NA also stays if it looks like the other categories, as it does beside EU.
    """
    texts = column.cat.categories.tolist()
    marks = [text for text in texts if is_missing(text) and text not in kept]
    shapes = Counter(_shape(text) for text in texts if not is_missing(text)) if marks else Counter()
    least = max(2, (1 - _SLIPS) * shapes.total())
    gaps = [t for t in marks if not (t.isalpha() and shapes[_shape(t)] >= least)]
    return column.cat.remove_categories(gaps) if gaps else column


def find_label_words(labels: pd.Series, gap_marks: Collection[str]) -> set[str]:
    """The words such as NA that are classes: all, unless the table shows that they mark gaps.

    It does if they also stand among numbers, or beside the two answers to a question.
    """
    texts = labels.cat.categories.tolist()
    if {text.lower() for text in texts if not is_missing(text)} in _ANSWERS:
        return set()
    return {text for text in texts if text.lower() in GAP_WORDS and text not in gap_marks}
