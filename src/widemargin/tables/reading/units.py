"""What the currency and the suffix of a number mean, as in "12 kg", "12%" and "$1.2K".

A column has one unit, or none. A multiplier such as K is no unit, and may differ between cells.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from widemargin.tables.reading.spellings import read_number

Affix = tuple[str, str]  # a currency, and a suffix with any space before it

PERCENT = "%"
_MULTIPLIERS = {
    suffix: 10.0**power
    for power, suffixes in (
        (3, "K k Tsd thousand 千 천"),
        (4, "万 萬 만"),
        (6, "M m mn Mn MM Mio million"),
        (8, "億 亿 억"),
        (9, "B b G bn Bn Mrd billion"),
        (12, "T tn trillion"),
    )
    for suffix in suffixes.split()
}
_ALSO_UNITS = {  # metres, bits, teslas; and after a space, kelvins or bytes too
    *("m", "b", "MM", "G", "T"),
    *(" m", " b", " MM", " G", " T", " K", " M", " B"),
}


def _bare(suffix: str) -> str:
    return suffix.strip(" .")


def _folded(unit: str) -> str:
    """Without the plural and the capitals of a word. In a symbol such as mA, case matters."""
    return unit.lower().removesuffix("s") if len(unit) > 2 else unit


def is_currency(unit: str) -> bool:
    """Whether the unit is a currency alone, or none: a number means the same without it."""
    return read_number(f"{unit}1").currency == unit


def _has_multipliers(affixes: Collection[Affix]) -> bool:
    found = [(currency, suffix) for currency, suffix in affixes if _bare(suffix) in _MULTIPLIERS]
    is_sure = any(currency or suffix not in _ALSO_UNITS for currency, suffix in found)
    return is_sure or len({_bare(suffix) for _, suffix in found}) > 1


def find_unit(counts: Mapping[Affix, int]) -> str:
    """A column's unit, from its rows by affix: the usual currency, and a suffix that most have."""
    currencies, suffixes = Counter[str](), Counter[str]()
    for (currency, suffix), rows in counts.items():
        currencies[currency] += rows * bool(currency)
        suffixes[_bare(suffix)] += rows
    [(currency, _)], [(suffix, _)] = currencies.most_common(1), suffixes.most_common(1)
    return currency + ("" if suffix in _MULTIPLIERS and _has_multipliers(counts) else suffix)


def find_factors(affixes: Collection[Affix], unit: str) -> list[float]:
    """What a number with each affix is multiplied by in a column of `unit`; NaN if alien."""
    multiplies = is_currency(unit) and _has_multipliers(affixes)

    def factor(currency: str, suffix: str) -> float:
        if _folded(currency + suffix) in ("", _folded(unit)):
            return 0.01 if suffix == PERCENT else 1.0
        is_scaled = multiplies and currency in ("", unit)
        return _MULTIPLIERS.get(suffix, math.nan) if is_scaled else math.nan

    return [factor(currency, _bare(suffix)) for currency, suffix in affixes]
