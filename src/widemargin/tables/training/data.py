"""The rows and targets of any file that `widemargin train` takes."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from widemargin.io.columns import from_indices
from widemargin.io.files import StrPath
from widemargin.io.libsvm_data import parse
from widemargin.tables.cells import distinct, fold_name, listed, shown
from widemargin.tables.preparing.encoder import TableEncoder
from widemargin.tables.preparing.file_model import FileModel
from widemargin.tables.preparing.table_model import TableModel
from widemargin.tables.preparing.targets import (
    CLASSIFICATION,
    OUTLIERS,
    REGRESSION,
    could_be_either,
    read_targets,
)
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.reading.source import DataFile
from widemargin.tables.reading.table import Table, find_column, naming
from widemargin.tables.reading.values import CellError

_TARGET_NAMES = ("target", "label", "class", "y")
_DECORATED = re.compile(r"^0\d|[^-+.,\de]")  # labels such as 007 and 5G keep their spelling
_DENSE_ENTRIES = 1 << 27


class TrainingData(NamedTuple):
    X: Any  # a data frame of values, or sparse rows
    y: np.ndarray | None
    task: str
    model: Any  # unfitted, and still without an estimator
    notes: list[str]
    groups: np.ndarray | None = None


def _from_libsvm(source: DataFile, task: str | None, scale: bool) -> TrainingData:
    leading, X = parse(source.name, "".join(source.lines()).encode())
    if not len(leading):
        raise ValueError("the file has no rows")
    if not X.nnz:
        raise ValueError("the lines have labels but no index:value pairs")
    y = None
    if task != OUTLIERS:
        if not leading.size:
            raise ValueError("the lines have no labels, which training needs")
        labels = pd.Series(leading[:, 0], pd.RangeIndex(1, len(leading) + 1, name="data row"))
        task, y = read_targets(labels.rename("label"), task)
    first = min(1, int(X.indices.min()))
    return TrainingData(from_indices(X, first), y, task, FileModel(None, scale, first), [])


def _usual_target(names: list[str], is_last: bool) -> str:
    found = [name for name in names if fold_name(name) in _TARGET_NAMES]
    if len(found) != 1 and not is_last:
        raise ValueError(f"name the column to predict with --target: {listed(names, 30)}")
    return found[0] if len(found) == 1 else names[-1]


def _from_table(
    source: DataFile,
    target: str | int | None,
    task: str | None,
    scale: bool,
    options: ReadOptions,
    given: Mapping[str, str],
    group: str | None,
) -> TrainingData:
    table = Table(source, options)
    cells = table.cells()
    names, notes = list(cells.columns), table.notes
    if not table.has_header:
        notes.append("There is no header, so the columns go by their numbers")
    if target is None and task != OUTLIERS:
        target = _usual_target(names, source.format == "arff" or not table.has_header)
    target = None if target is None else find_column(names, target)
    forced = {find_column(names, name): kind for name, kind in given.items()}
    if group is not None:
        forced.setdefault(group := find_column(names, group), "unused")
    if target in forced:
        if forced[target] == "unused":
            raise ValueError(f"{shown(target)} is the target, so it cannot be set aside")
        task = task or (REGRESSION if forced[target] == "number" else CLASSIFICATION)
        del forced[target]

    kinds = table.kinds(cells) | {
        name: kind.replace("unused", "text") for name, kind in forced.items()
    }
    if target is not None and task is not None:
        kinds[target] = "number" if task == REGRESSION else "text"
    try:
        X = table.parser.convert(cells, kinds)
    except CellError as error:
        raise ValueError(f"{error}; or see --categorical and --ignore") from None

    y = None
    if task != OUTLIERS:
        if lacking := int(X[target].isna().sum()):
            notes.append(f"Left out {lacking:,} row(s) with no {shown(target)}")
            X = X[X[target].notna()]
        task, y = read_targets(X[target], task)
        labels = cells.loc[X.index, target]
        if task == CLASSIFICATION and any(map(_DECORATED.search, distinct(labels)[1])):
            task, y = read_targets(labels.astype(object), task)
    groups = None if group is None else pd.factorize(X[group], use_na_sentinel=False)[0]
    encoder = TableEncoder(scale, forced, table.parser.habits)
    model = TableModel(None, encoder, target, None if table.has_header else names)
    X = X if target is None else X.drop(columns=[target])
    return TrainingData(X, y, task, model, notes, groups)


def load_data(
    path: StrPath,
    target: str | int | None = None,
    task: str | None = None,
    scale: bool = True,
    options: ReadOptions | None = None,
    kinds: Mapping[str, str] | None = None,
    group: str | None = None,
) -> TrainingData:
    """Read the values, and learn nothing from them. Columns are named as for `find_column`."""
    options = options or ReadOptions()
    with naming(path), DataFile(path, options.encoding) as source:
        if source.format != "libsvm":
            examples = _from_table(source, target, task, scale, options, kinds or {}, group)
        else:
            examples = _from_libsvm(source, task, scale)
            if target is not None or kinds or group is not None:
                raise ValueError("LIBSVM text has its label first, and no columns to name")
    if not source.encoding.startswith("utf"):
        examples.notes.insert(0, f"Read as {source.encoding}; --encoding names another encoding")
    if task is None and could_be_either(examples.y):
        examples.notes.append(f"Taking the task to be {examples.task}; --task names the other")
    return examples


def read_examples(
    path: StrPath,
    target: str | int | None = None,
    *,
    scale: bool = True,
    task: str | None = None,
    **options: Any,
) -> tuple[Any, np.ndarray, list[str]]:
    """X, y and the names of X's columns, prepared as `widemargin train` prepares them.

    X is a float64 array; only LIBSVM text that would take over 1 GB as one stays sparse. With
    `scale=False`, numbers keep their values. y holds integers or strings for classes, and floats
    for regression. The preparation is learned from all the rows. `options` are as for
    `read_table`.
    """
    X, y, _, model, *_ = load_data(path, target, task, scale, ReadOptions(**options))
    with naming(path):
        features = model.fit_features(X)
    if not sp.issparse(features):
        return features, np.asarray(y), model.encoder_.get_feature_names_out().tolist()
    height, width = features.shape
    if width > 1 << 24:
        raise ValueError(f"{path}: {width:,} features are too many to name")
    names = [f"feature {j + model.first_index}" for j in range(width)]
    is_small = height * width <= _DENSE_ENTRIES
    return features.toarray() if is_small else features, np.asarray(y), names
