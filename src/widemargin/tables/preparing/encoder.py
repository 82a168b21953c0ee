"""From a data frame to the numbers that an SVM takes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from widemargin.tables.cells import fold_name, listed, shown
from widemargin.tables.preparing.categories import NEW, encode_categories
from widemargin.tables.preparing.columns import Plan, apply_plans, feature_names, make_plans, unused
from widemargin.tables.reading.values import ValueParser, infer_kinds

KINDS = ("number", "date", "text", "unused")


def match_names(wanted: Iterable[Any], present: Iterable[Any]) -> dict[Any, Any]:
    """For each wanted name that is there, its spelling there. Letter case may differ."""
    wanted, present = list(wanted), list(present)
    exact = set(present)
    loose: dict[str, list[Any]] = {}
    for name in exact.difference(wanted):
        loose.setdefault(fold_name(name), []).append(name)
    found = {name: [name] if name in exact else loose.get(fold_name(name), []) for name in wanted}
    return {name: spellings[0] for name, spellings in found.items() if len(spellings) == 1}


def select_columns(frame: pd.DataFrame, wanted: Iterable[Any]) -> pd.DataFrame:
    wanted = list(wanted)
    found = match_names(wanted, frame.columns)
    if lacking := [name for name in wanted if name not in found]:
        raise ValueError(
            f"the model needs the column(s) {listed(lacking)}, but the table has only "
            f"{listed(frame.columns, 30)}"
        )
    return frame[list(found.values())].set_axis(wanted, axis=1)


def _as_frame(X: Any) -> pd.DataFrame:
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()]
        raise ValueError(f"more than one column is called {listed(twice)}")
    return frame


class TableEncoder(TransformerMixin, BaseEstimator):
    """Imputes and scales numbers, encodes categories and dates, and sets identifiers aside.

    Parameters
    ----------
    scale : bool, default=True
        Whether to standardise numbers and dates.
    kinds : dict or None, default=None
        By column name, "number", "date", "text" or "unused", in place of what is inferred.
    habits : dict or None, default=None
        How the file that the frame came from spelled its values; see `ValueParser`.
    damp : bool, default=False
        Whether scaling first draws in long tails, which suits classifiers with curved boundaries.

    Attributes
    ----------
    plans_ : list of dict
        For each column its `name`, its `kind`, a `note` on what is done, and what was learned.
    """

    def __init__(
        self,
        scale: bool = True,
        kinds: Mapping[Any, str] | None = None,
        habits: Mapping[str, Any] | None = None,
        damp: bool = False,
    ) -> None:
        self.scale = scale
        self.kinds = kinds
        self.habits = habits
        self.damp = damp

    def fit(self, X: Any, y: Any = None) -> Self:
        frame, given = _as_frame(X), dict(self.kinds or {})
        if not len(frame):
            raise ValueError("the table has no rows")
        for name, kind in given.items():
            if name not in frame or kind not in KINDS:
                raise ValueError(f"kinds maps columns to {listed(KINDS)}, not {name!r} to {kind!r}")
        kinds = infer_kinds(frame.drop(columns=list(given))) | given
        kinds = {name: kinds[name] for name in frame if kinds[name] != "unused"}
        parser = ValueParser(habits=self.habits)
        values = parser.convert(frame, kinds)
        made = make_plans(values, kinds, self.scale, self.damp, given)
        plans = [made.get(name) or unused(name, "as asked") for name in frame]
        if all(plan["kind"] == "unused" for plan in plans):
            causes = "".join(f"; {shown(plan['name'])} was {plan['note']}" for plan in plans[:5])
            raise ValueError(f"no column is left to learn from{causes}")
        self.plans_, self.habits_ = plans, parser.habits
        return self

    @property
    def _used(self) -> list[Plan]:
        check_is_fitted(self)
        return [plan for plan in self.plans_ if plan["kind"] != "unused"]

    def read(self, X: Any, parser: ValueParser | None = None) -> pd.DataFrame:
        """The columns in use, found by name, with their cells read as in training."""
        kinds = {plan["name"]: plan["kind"] for plan in self._used}
        if not isinstance(X, pd.DataFrame) and np.shape(X)[1:] == (len(self.plans_),):
            X = pd.DataFrame(X, columns=[plan["name"] for plan in self.plans_])
        frame = select_columns(_as_frame(X), kinds)
        return (parser or ValueParser(habits=self.habits_)).convert(frame, kinds)

    def transform(self, X: Any) -> np.ndarray:
        return apply_plans(self._used, self.read(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([name for plan in self._used for name in feature_names(plan)], object)

    def new_categories(self, values: pd.DataFrame) -> Counter[tuple[Any, str]]:
        """Rows by column and category, for those in `read`'s result that training never saw."""
        found: Counter[tuple[Any, str]] = Counter()
        for plan in self._used:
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
