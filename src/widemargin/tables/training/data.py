"""The rows and targets of any file that `widemargin train` takes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone

from widemargin.io.columns import from_indices
from widemargin.io.files import StrPath
from widemargin.io.libsvm_data import parse
from widemargin.tables.cells import is_missing, listed, shown, tidy
from widemargin.tables.preparing import identifiers
from widemargin.tables.preparing.columns import cell_kind
from widemargin.tables.preparing.encoder import SET_ASIDE, TableEncoder
from widemargin.tables.preparing.file_model import FileModel
from widemargin.tables.preparing.table_model import TableModel
from widemargin.tables.preparing.targets import (
    CLASSIFICATION,
    OUTLIERS,
    REGRESSION,
    could_be_either,
    positive_class,
    read_targets,
)
from widemargin.tables.reading.kinds import as_text
from widemargin.tables.reading.names import find_column, fold_name
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.reading.source import DataFile
from widemargin.tables.reading.table import Table, naming
from widemargin.tables.reading.values import CellError
from widemargin.tuning.wild_values import HUGE, find_wild, find_wild_targets

_TARGET_NAMES = ("target", "label", "class", "y")
_DENSE_ENTRIES = 1 << 27
_EPOCH_SECONDS = 6.3e8, 2.2e9  # from 1990 to 2039; few amounts stay within so narrow a range
_NEARLY_ALL = 0.95  # of a column's numbers, which must be dates; the others may mark gaps


class ColumnRoles(NamedTuple):
    """What the user says of the columns, which are named as for `find_column`."""

    target: str | int | None = None
    kinds: Mapping[str, str] = {}  # as for `TableEncoder`
    group: str | None = None
    time: str | None = None


class TrainingData(NamedTuple):
    X: Any  # a data frame of values, or sparse rows
    y: np.ndarray | None
    task: str
    model: Any  # unfitted, and still without an estimator
    notes: list[str]
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    times: pd.Series | None = None
    follows_time: bool = False  # whether the search does
    group_notes: Sequence[str] = ()
    positive: Any = None  # of two classes, the one that is looked for

    @property
    def classes(self) -> list[Any]:
        return sorted(pd.unique(self.y).tolist()) if self.task == CLASSIFICATION else []

    def take(self, rows: np.ndarray) -> Self:
        """Some of the rows, by position."""
        if len(rows) == self.X.shape[0] and (np.diff(rows) == 1).all():
            return self
        parts = {name: getattr(self, name) for name in ("X", "y", "groups", "weights", "times")}
        return self._replace(
            **{name: getattr(a, "iloc", a)[rows] for name, a in parts.items() if a is not None}
        )

    def leave_out(self, unwanted: np.ndarray, which: str) -> Self:
        if unwanted.any():
            self.notes.append(f"Left out {unwanted.sum():,} row(s) {which}")
        return self.take(np.flatnonzero(~unwanted))


def _without_wild_targets(data: TrainingData, y: np.ndarray) -> TrainingData:
    """One such target would decide the search, and every score, by itself."""
    wild = find_wild_targets(y, lambda: clone(data.model).fit_features(data.X))
    values = listed(np.unique(y[wild]), 3, "{:.7g}".format)
    why = f"whose target is far from all the others: {values}; --all-rows keeps them"
    return data.leave_out(wild, why)


def _from_libsvm(file: DataFile, task: str | None, scale: bool) -> TrainingData:
    leading, X = parse(file.name, "".join(file.blocks()).encode())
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


def _with_targets(
    data: TrainingData, table: Table, cells: pd.Series, task: str | None
) -> TrainingData:
    """The data with its target moved from X to y, and without the rows that have none."""
    values, written = data.X[cells.name], cells
    if values.dtype == "category":
        values = pd.Series(as_text(cells, table.parser.missing), cells.index, name=cells.name)
        values = written = table.without_gap_marks(values, is_target=True)
        words = [] if table.declares(cells.name) else filter(is_missing, values.cat.categories)
        data.notes.extend(f"{w!r} is a class; --missing {w} leaves its rows out" for w in words)
    known = values.notna().to_numpy()
    if values.dtype == float:  # 1e20 is no class, among grades from 1 to 5
        known = known & ~((values.abs() >= HUGE) & find_wild(values.to_numpy())).to_numpy()
    task, y = read_targets(values[known], task, written[known])
    data = data.leave_out(~known, f"with no {shown(cells.name)}")
    return data._replace(X=data.X.drop(columns=[cells.name]), y=y, task=task)


def _with_groups(data: TrainingData, kinds: dict[Any, str], group: Any) -> TrainingData:
    """The groups of the given column and of any identifier that recurs. Their kinds are set."""
    X, groups = data.X, None if group is None else identifiers.number_groups(data.X[group])
    free = [name for name in X if kinds.get(name, "unused") == "unused" and name != group]
    found = named = identifiers.find_by_name(X, free)
    if not named and group is None and data.y is not None:
        timeless = [name for name in free if name != getattr(data.times, "name", None)]
        found = identifiers.find_by_likeness(X, timeless, data.y)
    groups, used = identifiers.join_columns(X, found, groups)
    notes = []
    for name in found:
        note = f"Rows with the same {shown(name)} stay in one fold"
        if identifiers.holds_prose(X[name]):
            notes += [note] * (name in used)
        elif name not in used:  # it cuts across the groups, so new rows will share its values
            kinds.setdefault(name, "text")
        elif name in named or X[name].dtype == "category":
            kinds.setdefault(name, "group")
            notes.append(f"{note}, and it is no feature; --categorical makes it one")
        else:  # numbers may be a measurement too
            notes.append(f"{note}, since they are alike; --numeric lets them part")
    return data._replace(groups=groups, group_notes=notes)


def _numbered_dates(numbers: pd.DataFrame) -> Iterator[pd.Series]:
    """The columns that are dates such as 20200131, or seconds since 1970 or fractions of them."""
    middles = numbers.iloc[:: 1 + len(numbers) // 100].median()
    for name, middle in middles[middles > 19e6].items():
        seconds = numbers[name] / 1000.0 ** max(0, round(np.log10(middle) / 3) - 3)
        dates = pd.to_datetime(seconds.where(seconds.between(*_EPOCH_SECONDS)), unit="s")
        if middle < 21e6:
            dates = pd.to_datetime(numbers[name].map(tidy), format="%Y%m%d", errors="coerce")
        if dates.count() > _NEARLY_ALL * numbers[name].count() and not identifiers.is_code(name):
            yield dates


def _with_times(data: TrainingData, time: Any) -> TrainingData:
    """The given column; or else, of the dates, those that tell when the rows were recorded."""
    if time is not None:
        if data.X[time].dtype == "category":
            raise ValueError(f"--time needs dates or numbers, but {shown(time)} holds text")
        return data._replace(times=data.X[time], follows_time=True)
    written = (column for _, column in data.X.select_dtypes("datetime").items())
    for columns in (written, _numbered_dates(data.X.select_dtypes(float))):
        if dates := [c for c in columns if c.count() > len(c) / 2 and c.nunique() > 1]:
            return data._replace(times=max(dates, key=pd.Series.median))
    return data


def _from_table(
    file: DataFile, roles: ColumnRoles, task: str | None, scale: bool, options: ReadOptions
) -> TrainingData:
    table = Table(file, options)
    names, target = table.names, roles.target
    if not table.has_header:
        table.notes.append("There is no header, so the columns go by their numbers")
    if target is None and task != OUTLIERS:
        target = _usual_target(names, file.format == "arff" or not table.has_header)
    target, group, time = (
        None if name is None else find_column(names, name) for name in (target, *roles[2:])
    )
    kinds = {find_column(names, name): kind for name, kind in roles.kinds.items()}
    if target is not None and (target in (group, time) or kinds.get(target) == "unused"):
        raise ValueError(f"{shown(target)} is the target, so it cannot have another role")
    if target in kinds:
        task = task or (REGRESSION if kinds[target] == "number" else CLASSIFICATION)
        del kinds[target]
    if group is not None:
        kinds.setdefault(group, "group")

    read = {name: "text" if kind in SET_ASIDE else cell_kind(kind) for name, kind in kinds.items()}
    read.pop(time, None)
    if target is not None and task is not None:
        read[target] = "number" if task == REGRESSION else "text"
    try:
        cells, X = table.whole(read, [target], [*filter(identifiers.could_be_code, names)])
    except CellError as error:
        raise ValueError(
            f"{error}; or see --missing, --header-row, --categorical and --ignore"
        ) from None

    data = TrainingData(X, None, OUTLIERS, None, table.notes, weights=table.weights(X.index))
    if data.weights is not None:
        cells, data = cells[data.weights > 0], data.leave_out(data.weights == 0, "of no weight")
    if task != OUTLIERS:
        data = _with_targets(data, table, cells[target], task)
    elif target is not None:
        data = data._replace(X=data.X.drop(columns=[target]))
    if not data.X.shape[1]:
        raise ValueError(f"the table has no column but the target, {shown(target)}")
    del cells  # which may be as large as the values
    data = _with_groups(_with_times(data, time), kinds, group)
    # Every new row would be an outlier in elapsed time.
    encoder = TableEncoder(scale, kinds, table.parser.habits, elapsed=task != OUTLIERS)
    model = TableModel(None, encoder, target, None if table.has_header else names)
    return data._replace(model=model)


def load_data(
    path: StrPath, roles: ColumnRoles, task: str | None, scale: bool, options: ReadOptions
) -> TrainingData:
    """Read the values, and find the target, the groups and the times among them."""
    with naming(path), DataFile(path, options.encoding) as file:
        if file.format != "libsvm":
            data = _from_table(file, roles, task, scale, options)
        else:
            data = _from_libsvm(file, task, scale)
            if roles != ColumnRoles():
                raise ValueError("LIBSVM text has its label first, and no columns to name")
        if data.task == REGRESSION and data.y is not None:
            data = data if options.all_rows else _without_wild_targets(data, data.y)
            data.model.set_params(all_rows=True)  # a fold must not judge again, from fewer rows
    if data.y is not None and len(data.classes) == 2:
        data = data._replace(positive=positive_class(data.y))
    if not file.encoding.startswith("utf"):
        data.notes.insert(0, f"Read as {file.encoding}; --encoding names another encoding")
    if task is None and could_be_either(data.y):
        data.notes.append(f"Taking the task to be {data.task}; --task names the other")
    return data


def read_examples(
    path: StrPath,
    target: str | int | None = None,
    *,
    scale: bool = True,
    task: str | None = None,
    **options: Any,
) -> tuple[Any, np.ndarray, list[str]]:
    """X, y and the names of X's columns, prepared as `widemargin train` prepares them.

    X is a float64 array; only features that would take over 1 GB as one may stay sparse. y holds
    integers or strings for classes, and floats for regression. The preparation is learned from
    all the rows.

    Parameters
    ----------
    path : str or path
        Any file that `widemargin train` takes.
    target : str, int or None, default=None
        The column to predict, by name or by position from 1.
    scale : bool, default=True
        If false, numbers keep their values.
    task : {"classification", "regression"} or None, default=None
        By default, as the target suggests.
    **options
        As in `read_table`.

    Examples
    --------
    >>> from pathlib import Path
    >>> from widemargin.tables import read_examples
    >>> _ = Path("pets.csv").write_text("kg,kind\\n4.5,cat\\n30,dog\\n3.5,cat\\n22,dog\\n")
    >>> X, y, names = read_examples("pets.csv", "kind", scale=False)
    >>> X[:2].tolist(), y[:2].tolist(), names
    ([[4.5], [30.0]], ['cat', 'dog'], ['kg'])
    """
    X, y, _, model, *_ = load_data(path, ColumnRoles(target), task, scale, ReadOptions(**options))
    with naming(path):
        features = model.fit_features(X)
    height, width = features.shape
    if width > 1 << 24:
        raise ValueError(f"{path}: {width:,} features are too many to name")
    if isinstance(model, TableModel):
        names = model.encoder_.get_feature_names_out().tolist()
    else:
        names = [f"feature {j + model.first_index}" for j in range(width)]
    is_small = sp.issparse(features) and height * width <= _DENSE_ENTRIES
    return features.toarray() if is_small else features, np.asarray(y), names
