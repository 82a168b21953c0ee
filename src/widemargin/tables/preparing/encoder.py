"""From a data frame to the numbers that an SVM takes."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from widemargin.tables.cells import listed, shown
from widemargin.tables.preparing.categories import NEW, encode_categories
from widemargin.tables.preparing.columns import Plan, cell_kind, grouping, make_plans, unused
from widemargin.tables.preparing.features import FeatureMaker, feature_kinds, feature_names
from widemargin.tables.reading.kinds import infer_kinds, without_gap_marks
from widemargin.tables.reading.names import require_names
from widemargin.tables.reading.records import is_record, read_records
from widemargin.tables.reading.values import ValueParser, Values

SET_ASIDE = ("unused", "group")
KINDS = ("number", "date", "text", "prose", *SET_ASIDE)
_MOST_DENSE = 1000


def _as_column(column: Any) -> Any:
    if isinstance(column.dtype, nw.Datetime | nw.Date | nw.Duration):
        return column.to_numpy()
    if column.dtype.is_numeric():
        is_exact = column.dtype.is_integer() and not column.null_count()
        return column.to_numpy() if is_exact else column.cast(nw.Float64).to_numpy()
    cells = [None if cell is None else str(cell) for cell in column.to_list()]
    return pd.Series(
        cells, dtype="category" if column.dtype in (nw.Categorical, nw.Enum) else object
    )


def as_frame(X: Any) -> pd.DataFrame:
    """A pandas frame from a frame of any library, from one record or many, or from an array."""
    if not isinstance(X, pd.DataFrame):
        X = nw.from_native(X, pass_through=True)
        X = X.collect() if isinstance(X, nw.LazyFrame) else X
        if not isinstance(X, nw.DataFrame) and hasattr(X, "column_names"):  # a batch of Arrow
            X = nw.from_arrow(X, backend="pyarrow")
        if isinstance(X, nw.DataFrame):
            X = {column.name: _as_column(column) for column in X.iter_columns()}
        X = pd.DataFrame([X] if is_record(X) and X else X)
    if not X.columns.is_unique:
        raise ValueError(
            f"more than one column is called {listed(X.columns[X.columns.duplicated()])}"
        )
    return X


class TableEncoder(TransformerMixin, BaseEstimator):
    """Imputes and scales numbers, encodes categories, dates and text, and drops identifiers.

    Parameters
    ----------
    scale : bool, default=True
        Whether to standardise numbers and dates.
    kinds : dict or None, default=None
        By column name, "number", "date", "text" (categories), "prose" (free text), "unused" or
        "group", in place of what is inferred. Rows that share a value of a "group" column are
        related, and the column is no feature.
    habits : dict or None, default=None
        How the file that the frame came from spelled its values; see `reading.values`.
    damp : bool, default=False
        Whether scaling first draws in long tails, which suits classifiers with curved boundaries.
    elapsed : bool, default=True
        Whether a date counts by the time elapsed, and not only by its cycles.
    n_jobs : int or None, default=None
        Threads for a large table; by default, all cores.

    Attributes
    ----------
    plans_ : list of dict
        For each column its `name`, its `kind`, a `note` on what is done, and what was learned.

    Examples
    --------
    >>> import pandas as pd
    >>> from widemargin.tables import TableEncoder
    >>> table = pd.DataFrame({"age": [23, 61, 35, 58], "plan": ["Basic", "Gold"] * 2})
    >>> [plan["kind"] for plan in TableEncoder().fit(table).plans_]
    ['number', 'text']
    """

    def __init__(
        self,
        scale: bool = True,
        kinds: Mapping[Any, str] | None = None,
        habits: Mapping[str, Any] | None = None,
        damp: bool = False,
        elapsed: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.scale = scale
        self.kinds = kinds
        self.habits = habits
        self.damp = damp
        self.elapsed = elapsed
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        frame, given = as_frame(X), dict(self.kinds or {})
        if not len(frame):
            raise ValueError("the table has no rows")
        for name, kind in given.items():
            if name not in frame or kind not in KINDS:
                raise ValueError(f"kinds maps columns to {listed(KINDS)}, not {name!r} to {kind!r}")
        parser, names = ValueParser(habits=self.habits), frame.columns.tolist()
        kinds = infer_kinds(frame.drop(columns=list(given)), parser.missing) | given
        kinds = {name: cell_kind(kinds[name]) for name in names if kinds[name] not in SET_ASIDE}
        values = parser.convert(frame, kinds)
        for name in values.select_dtypes("category"):
            if frame[name].dtype != "category":  # whose categories are taken as declared
                values[name] = without_gap_marks(values[name])
        made = make_plans(values, kinds, self.scale, self.damp, self.elapsed, given, self.n_jobs)
        made |= {name: grouping(name) for name, kind in given.items() if kind == "group"}
        plans = [made.get(name) or unused(name, "as asked") for name in names]
        if all(plan["kind"] == "unused" for plan in plans):
            causes = "".join(f"; {shown(plan['name'])} was {plan['note']}" for plan in plans[:5])
            advice = "; --text reads a column as free text" * ("identifier, with" in causes)
            raise ValueError(f"no column is left to learn from{causes}{advice}")
        self.plans_, self.habits_ = plans, parser.habits
        return self

    @property
    def used_plans(self) -> list[Plan]:
        check_is_fitted(self)
        return [plan for plan in self.plans_ if plan["kind"] != "unused"]

    @property
    def maker(self) -> FeatureMaker:
        plans, maker = vars(self).get("_made", ((), None))
        if plans is not vars(self).get("plans_"):
            maker = FeatureMaker(self.used_plans)
            self._made = self.plans_, maker
        return maker

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_made"}

    def read(self, X: Any) -> pd.DataFrame:
        """The columns in use, with their cells read as in training. An array's go by position."""
        kinds = self.maker.kinds
        frame, names = as_frame(X), [plan["name"] for plan in self.plans_]
        is_array = not isinstance(X, pd.DataFrame) and isinstance(frame.columns, pd.RangeIndex)
        if is_array and frame.shape[1] == len(names):
            frame = frame.set_axis(names, axis=1)
        frame = frame[require_names(names, kinds, frame.columns.tolist())].set_axis(
            list(kinds), axis=1
        )
        return ValueParser(habits=self.habits_).convert(frame, kinds)

    def transform(self, X: Any, sparse: bool | None = None) -> Any:
        """The features: an array or, with `sparse`, a CSR matrix.

        By default they are sparse if one column gives over a thousand, as free text does.
        """
        maker = self.maker
        values = read_records(X, maker.kinds, self.habits_) or Values.of(self.read(X), maker.kinds)
        return maker(values, maker.widest > _MOST_DENSE if sparse is None else sparse, self.n_jobs)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([name for plan in self.used_plans for name in feature_names(plan)], object)

    def feature_kinds(self) -> np.ndarray:
        """For each feature: "number", "flag" (a gap's, or a cycle), "category" or "prose"."""
        return np.concatenate([feature_kinds(plan) for plan in self.used_plans])

    def feature_columns(self) -> np.ndarray:
        """For each feature, the place of its column in `used_plans`."""
        sizes = [len(feature_kinds(plan)) for plan in self.used_plans]
        return np.arange(len(sizes)).repeat(sizes)

    def new_categories(self, values: pd.DataFrame) -> Counter[tuple[Any, str]]:
        """Rows by column and category, for those in `read`'s result that training never saw."""
        found: Counter[tuple[Any, str]] = Counter()
        for plan in self.used_plans:
            if plan["kind"] == "text" and not plan["pooled"]:
                column = values[plan["name"]]
                new = column[encode_categories(column, plan["categories"]) == NEW]
                found.update((plan["name"], text) for text in new.tolist())
        return found

    def describe(self) -> pd.DataFrame:
        """What is done with each column, in words."""
        check_is_fitted(self)
        rows = [(plan["name"], plan["note"]) for plan in self.plans_]
        return pd.DataFrame(rows, columns=["column", "treatment"])
