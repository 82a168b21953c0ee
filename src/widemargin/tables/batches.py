"""A file of any size as batches that a fitted model can take."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from widemargin.io.columns import from_indices
from widemargin.io.files import StrPath
from widemargin.io.libsvm_data import parse
from widemargin.kernels.layout import with_width
from widemargin.tables.cells import listed, place, shown, tidy
from widemargin.tables.preparing.columns import cell_kind
from widemargin.tables.preparing.table_model import TableModel
from widemargin.tables.reading.names import find_column, match_names, require_names
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.reading.source import DataFile
from widemargin.tables.reading.table import Table, naming

_MOST_REMEMBERED = 1000


class InputBatch(NamedTuple):
    X: Any
    answers: pd.Series | None  # the target's values, if they are wanted and the file has them
    kept: list[list[Any]]  # by column
    weights: np.ndarray | None = None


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


def _libsvm_batches(model: Any, file: DataFile) -> Iterator[InputBatch]:
    rows, pairs, line = 0, 0, 1
    for text in file.blocks():
        leading, X = parse(file.name, text.encode(), first_line=line)
        line += text.count("\n")
        rows, pairs = rows + len(leading), pairs + X.nnz
        if rows and not pairs:
            raise ValueError("the lines have no index:value pairs")
        if len(leading):
            if isinstance(model, TableModel):
                raise ValueError("this is LIBSVM text, but the model was trained on a table")
            answers = pd.Series(leading[:, 0], name="label") if leading.size else None
            yield InputBatch(_fitted_rows(model, X, file.name), answers, [])
    if not rows:
        raise ValueError("the file has no rows")


def _wanted_columns(model: Any) -> tuple[list[Any], dict[Any, str]]:
    """The names of all the columns of training but the target, and the kinds of those in use."""
    if isinstance(model, TableModel):
        encoder = model.encoder_
        kinds = {plan["name"]: cell_kind(plan["kind"]) for plan in encoder.used_plans}
        return [plan["name"] for plan in encoder.plans_], kinds
    names = list(getattr(_input_steps(model)[0], "feature_names_in_", []))
    return names, dict.fromkeys(names, "number")


def _open_table(model: Any, file: DataFile, options: ReadOptions) -> Table:
    """The table, with the names of training where its columns go by position."""
    habits = model.encoder_.habits_ if isinstance(model, TableModel) else None
    names, positions = list(_wanted_columns(model)[1]), getattr(model, "positions", None)
    if positions or not names:
        width = len(positions) if positions else _input_steps(model)[0].n_features_in_
        return Table(file, options, width, habits)
    table = Table(file, options, names, habits)
    if not table.has_header:
        raise ValueError(f"no header names the model's columns, which are {listed(names, 30)}")
    return table


def _find_columns(model: Any, names: list[Any], target: str | None) -> tuple[dict[Any, str], Any]:
    """The kinds of the model's columns, under the file's names; and the column of answers."""
    (known, kinds), usual = _wanted_columns(model), getattr(model, "target", None)
    if target is not None:
        answers = find_column(names, target)
    else:
        answers = match_names([*known, usual], names).get(usual) if usual is not None else None
        answers = usual if usual in names and usual not in known else answers
    others = [name for name in names if name != answers or name in kinds]
    if kinds:
        return dict(zip(require_names(known, kinds, others), kinds.values(), strict=True)), answers
    if len(others) != (width := _input_steps(model)[0].n_features_in_):
        raise ValueError(
            f"the table has {len(others)} columns, but the model takes {width} numbers; if one "
            "column holds the answers, name it with --target"
        )
    return dict.fromkeys(others, "number"), answers


def _plain_rows(values: pd.DataFrame, has_names: bool) -> Any:
    """For a model with no encoder, which takes numbers only."""
    for row, column in np.argwhere(values.isna().to_numpy())[:1]:
        raise ValueError(f"{place(values.iloc[:, column], row)}: this model needs a number here")
    return values if has_names else values.to_numpy()


def _warn(file: DataFile, notes: list[str], new: Counter[tuple[Any, str]]) -> None:
    for note in notes:
        warnings.warn(f"{file.name}: {note[0].lower()}{note[1:]}", stacklevel=1)
    for name in dict.fromkeys(name for name, _ in new):
        found = {text: rows for (column, text), rows in new.items() if column == name}
        warnings.warn(
            f"column {shown(name)} has {listed(found, 3)} in {sum(found.values()):,} row(s), which "
            "training never saw; they count as none of the known categories",
            stacklevel=1,
        )


def _table_batches(
    model: Any,
    file: DataFile,
    options: ReadOptions,
    target: str | None,
    keep: Sequence[str],
    scored: bool,
) -> Iterator[InputBatch]:
    table = _open_table(model, file, options)
    kept = [table.names.index(find_column(table.names, name)) for name in keep]
    if getattr(model, "positions", None):
        table.names = model.name_by_position(len(table.names))
    kinds, answers = _find_columns(model, table.names, target)
    # Habits go by the names of training.
    renamed = dict(zip(kinds, list(_wanted_columns(model)[1]) or kinds, strict=True))
    if answers is not None and answers not in kinds:
        renamed[answers] = getattr(model, "target", None) or answers
    table.names = [renamed.get(name, f"unread {j}") for j, name in enumerate(table.names)]
    kinds, answers = {renamed[name]: kind for name, kind in kinds.items()}, renamed.get(answers)
    features = list(kinds)
    if answers is not None and (scored or not is_regressor(model)):
        kinds.setdefault(answers, "number" if is_regressor(model) else "text")
    new: Counter[tuple[Any, str]] = Counter()
    plans = model.encoder_.used_plans if isinstance(model, TableModel) else []
    known = {plan["name"]: plan["categories"] for plan in plans if plan["kind"] == "text"}
    known[answers] = [*map(tidy, getattr(model, "classes_", ()))]
    for cells, values in table.parts(kinds, [table.names[j] for j in kept], known):
        X = values[features]
        if isinstance(model, TableModel):
            new += model.encoder_.new_categories(X)
            new = Counter(dict(new.most_common(_MOST_REMEMBERED)))
        else:
            X = _plain_rows(X, has_names=bool(_wanted_columns(model)[0]))
        texts = [cells.iloc[:, j].to_numpy(object, na_value="").tolist() for j in kept]
        yield InputBatch(X, values.get(answers), texts, table.weights(cells.index))
    _warn(file, table.notes, new)


def read_batches(
    model: Any,
    path: StrPath,
    options: ReadOptions,
    target: str | None = None,
    keep: Sequence[str] = (),
    scored: bool = False,
) -> Iterator[InputBatch]:
    """Every row of the file, in order. `keep` names columns to pass through untouched.

    A regression's answers are read only if the rows are to be `scored`.
    """
    habits = model.encoder_.habits_ if isinstance(model, TableModel) else {}
    with naming(path), DataFile(path, options.encoding, habits.get("encoding")) as file:
        if file.format != "libsvm":
            yield from _table_batches(model, file, options, target, keep, scored)
        elif target is not None or keep:
            raise ValueError("LIBSVM text has its label first, and no columns to name")
        else:
            yield from _libsvm_batches(model, file)
