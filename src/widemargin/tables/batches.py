"""A file of any size as batches that a fitted model can take."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.io.columns import from_indices, with_width
from widemargin.io.files import StrPath
from widemargin.io.libsvm_data import parse
from widemargin.tables.cells import listed, place, shown
from widemargin.tables.preparing.encoder import match_names, select_columns
from widemargin.tables.preparing.table_model import TableModel
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.reading.source import DataFile
from widemargin.tables.reading.table import Table, find_column, naming
from widemargin.tables.reading.values import ValueParser

CHUNK_CHARACTERS = 1 << 23
_MOST_REMEMBERED = 1000


class InputBatch(NamedTuple):
    X: Any
    answers: pd.Series | None  # the target's cells, if the file has them
    kept: list[list[Any]]  # by column
    parser: ValueParser


def _input_steps(model: Any) -> list[Any]:
    steps = [step for _, step in getattr(model, "steps", [("", model)])]
    return [step for step in steps if hasattr(step, "n_features_in_")]


def _fitted_rows(model: Any, X: Any, name: StrPath) -> Any:
    """A model made in Python has a fixed width, and counts features from index 1."""
    steps = _input_steps(model)
    width, first = steps[0].n_features_in_, getattr(model, "first_index_", 1)
    lowest = X.indices.min(initial=2)
    if lowest < first:
        raise ValueError(f"{name} has index 0, but this model's features are numbered from 1")
    X = from_indices(X, first)
    if X.shape[1] > width:
        beyond = (
            f"{name} has indices up to {X.shape[1] - 1 + first}, but the model's run from "
            f"{first} to {width - 1 + first}"
        )
        if not hasattr(model, "first_index_") or (first == 0 < lowest and X.shape[1] == width + 1):
            raise ValueError(beyond)
        warnings.warn(beyond, stacklevel=1)
    X = with_width(X, max(width, X.shape[1]))
    takes_sparse = len(steps) == 1 and getattr(steps[0], "kernel", "") != "precomputed"
    return X if takes_sparse else X.toarray()


def _pieces(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Whole lines, each piece with the number of its first."""
    piece, size, start = [], 0, 1
    for line in lines:
        piece.append(line)
        if (size := size + len(line)) >= CHUNK_CHARACTERS:
            yield start, "".join(piece)
            piece, size, start = [], 0, start + len(piece)
    yield start, "".join(piece)


def _libsvm_batches(model: Any, source: DataFile) -> Iterator[InputBatch]:
    rows = pairs = 0
    for first_line, text in _pieces(source.lines()):
        leading, X = parse(source.name, text.encode(), first_line=first_line)
        rows, pairs = rows + len(leading), pairs + X.nnz
        if rows and not pairs:
            raise ValueError("the lines have no index:value pairs")
        if len(leading):
            if isinstance(model, TableModel):
                raise ValueError("this is LIBSVM text, but the model was trained on a table")
            answers = pd.Series(leading[:, 0], name="label") if leading.size else None
            yield InputBatch(_fitted_rows(model, X, source.name), answers, [], ValueParser())
    if not rows:
        raise ValueError("the file has no rows")


def _plain_rows(model: Any, cells: pd.DataFrame, parser: ValueParser) -> Any:
    """For a model with no encoder: numbers only, by name if it has names and else in order."""
    first = _input_steps(model)[0]
    names = getattr(first, "feature_names_in_", None)
    cells = cells if names is None else select_columns(cells, names)
    if cells.shape[1] != first.n_features_in_:
        raise ValueError(
            f"the table has {cells.shape[1]} columns, but the model takes {first.n_features_in_} "
            "numbers; if one column holds the answers, name it with --target"
        )
    values = parser.convert(cells, dict.fromkeys(cells, "number"))
    for row, column in np.argwhere(values.isna().to_numpy())[:1]:
        raise ValueError(f"{place(values.iloc[:, column], row)}: this model needs a number here")
    return values.to_numpy() if names is None else values


def _open_table(model: Any, source: DataFile, options: ReadOptions) -> Table:
    if isinstance(model, TableModel):
        names = [plan["name"] for plan in model.encoder_.plans_ if plan["kind"] != "unused"]
        expected, habits = [] if model.positions else names, model.encoder_.habits_
    else:
        expected, habits = list(getattr(_input_steps(model)[0], "feature_names_in_", [])), {}
    table = Table(source, options, expected, habits)
    if expected and not table.has_header:
        raise ValueError(f"no header names the model's columns, which are {listed(expected, 30)}")
    return table


def _table_batches(
    model: Any, source: DataFile, options: ReadOptions, target: str | None, keep: Sequence[str]
) -> Iterator[InputBatch]:
    table, usual = _open_table(model, source, options), getattr(model, "target", None)
    new: Counter[tuple[Any, str]] = Counter()
    for chunk in table.chunks():
        cells = model.by_position(chunk) if getattr(model, "positions", None) else chunk
        if target is None:
            column = None if usual is None else match_names([usual], cells).get(usual)
        else:
            column = find_column(cells, target)
        if isinstance(model, TableModel):
            X = model.encoder_.read(cells, table.parser)
            new = Counter(
                dict((new + model.encoder_.new_categories(X)).most_common(_MOST_REMEMBERED))
            )
        else:
            X = _plain_rows(model, cells.loc[:, cells.columns != column], table.parser)
        kept = [chunk[find_column(chunk, name)] for name in keep]
        texts = [part.to_numpy(object, na_value="").tolist() for part in kept]
        yield InputBatch(X, None if column is None else cells[column], texts, table.parser)
    for note in table.notes:
        warnings.warn(f"{source.name}: {note[0].lower()}{note[1:]}", stacklevel=1)
    for name in dict.fromkeys(name for name, _ in new):
        found = {text: rows for (column, text), rows in new.items() if column == name}
        warnings.warn(
            f"column {shown(name)} has {listed(found, 3)} in {sum(found.values()):,} row(s), which "
            "training never saw; they count as none of the known categories",
            stacklevel=1,
        )


def read_batches(
    model: Any,
    path: StrPath,
    options: ReadOptions,
    target: str | None = None,
    keep: Sequence[str] = (),
) -> Iterator[InputBatch]:
    """Every row of the file, in order. `keep` names columns to pass through untouched."""
    habits = model.encoder_.habits_ if isinstance(model, TableModel) else {}
    with naming(path), DataFile(path, options.encoding, habits.get("encoding")) as source:
        if source.format != "libsvm":
            yield from _table_batches(model, source, options, target, keep)
        elif target is not None or keep:
            raise ValueError("LIBSVM text has its label first, and no columns to name")
        else:
            yield from _libsvm_batches(model, source)
