"""The names of columns: making them unique, and finding them however they are spelled."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from widemargin.tables.cells import listed, shown, tidy

_NUMBERING = re.compile(r" \(column \d+\)$|^column[ _]\d+$")


def fold_name(name: Any) -> str:
    """A column's name without letter case and the marks between words."""
    text = unicodedata.normalize("NFKC", tidy(name)).casefold()
    return re.sub(r"[\s_.]|(?<=\w)-(?=\w)", "", text)


def make_unique(names: Iterable[str]) -> list[str]:
    """A column without a name gets its number, as does one whose name is taken."""
    unique: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        name = name or f"column {number}"
        while name in unique:
            name = f"{name} (column {number})"
        unique[name] = None
    return list(unique)


def _by_stem(names: Iterable[Any]) -> dict[str, list[Any]]:
    """The names, in order, by what is left without spelling and `make_unique`'s numbers."""
    groups: dict[str, list[Any]] = {}
    for name in names:
        groups.setdefault(fold_name(_NUMBERING.sub("", str(name))), []).append(name)
    return groups


def find_column(names: Iterable[Any], wanted: str | int) -> Any:
    """The column with that name, however it is capitalised, or that position: from 1, or -1."""
    names, wanted = list(names), str(wanted)
    found = [name for name in names if wanted in (str(name), _NUMBERING.sub("", str(name)))]
    found = found or [name for name in names if fold_name(name) == fold_name(wanted)]
    if len(found) > 1:
        places = listed((names.index(name) + 1 for name in found), show=str)
        raise ValueError(f"columns {places} are all called {shown(wanted)}; give a position")
    if found:
        return found[0]
    position = {"first": "1", "last": "-1"}.get(wanted.lower(), wanted)
    if not position.removeprefix("-").isdecimal():
        raise ValueError(
            f"there is no column {shown(wanted)}; the columns are {listed(names, 30)}. If those "
            "are not their names, see --header-row"
        )
    if not 0 < abs(number := int(position)) <= len(names):
        raise ValueError(f"there is no column {number}; they run from 1 to {len(names)}")
    return names[number - (number > 0)]


def match_names(known: Iterable[Any], present: Iterable[Any]) -> dict[Any, Any]:
    """For each known name that is present, its spelling there.

    Columns that share a name, or have none, are paired in order, if there are equally many.
    """
    known, present = list(known), list(present)
    if known == present:
        return dict(zip(known, present, strict=True))
    theirs, exact, found = _by_stem(present), set(present), dict[Any, Any]()
    for stem, ours in _by_stem(known).items():
        others = theirs.get(stem, [])
        is_repeated = stem and any(_NUMBERING.search(str(name)) for name in ours + others)
        if len(ours) == len(others) and not exact.issuperset(ours):
            found.update(zip(ours, others, strict=True))
        elif len(ours) == len(others) or not is_repeated:
            found.update((name, name) for name in ours if name in exact)
    return found


def require_names(known: Iterable[Any], needed: Iterable[Any], present: Iterable[Any]) -> list[Any]:
    """The present spelling of each needed name. `known` also has the names that are not needed."""
    needed, present = list(needed), list(present)
    found = match_names(known, present)
    if lacking := [name for name in needed if name not in found]:
        if namesakes := _by_stem(present).get(next(iter(_by_stem(lacking)))):
            raise ValueError(
                f"cannot tell which of {listed(namesakes)} is the model's {shown(lacking[0])}; "
                "give these columns the names that they had in training"
            )
        raise ValueError(
            f"the model needs the column(s) {listed(lacking)}, but the table has only "
            f"{listed(present, 30)}"
        )
    return [found[name] for name in needed]
