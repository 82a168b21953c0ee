"""The model that `widemargin train` saves for a table."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import get_tags

from widemargin.tables.preparing.encoder import TableEncoder, as_frame
from widemargin.tables.preparing.features import feature_kinds, feature_names
from widemargin.tables.preparing.identifiers import join_columns
from widemargin.tables.preparing.model import PreparedModel


class TableModel(PreparedModel):
    """An estimator on data frames of any library, a dict or a list of dicts. Columns go by name.

    Parameters
    ----------
    estimator : an estimator of widemargin
    encoder : TableEncoder or None, default=None
        Prepares the columns. If it scales them, a regression's target is standardised too.
    target : str or None, default=None
        The column that holds the answers, for `widemargin evaluate`.
    positions : list of str, or None, default=None
        If the training file had no header, the names given to its columns, target included.
    all_rows : bool, default=False
        Whether a regression learns from wild targets too, such as -9999 among prices.
    ranks : bool, default=False
        Whether numbers are replaced by their ranks among the training rows.

    Examples
    --------
    >>> import pandas as pd
    >>> from widemargin import SVC
    >>> from widemargin.tables import TableModel
    >>> table = pd.DataFrame({"age": [23, 61, None, 58], "plan": ["Basic", "Gold"] * 2})
    >>> model = TableModel(SVC()).fit(table, ["leaves", "stays"] * 2)
    >>> model.predict({"plan": "gold", "age": 60}).tolist()
    ['stays']
    """

    def __init__(
        self,
        estimator: Any,
        encoder: TableEncoder | None = None,
        target: str | None = None,
        positions: list[str] | None = None,
        all_rows: bool = False,
        ranks: bool = False,
    ) -> None:
        self.estimator = estimator
        self.encoder = encoder
        self.target = target
        self.positions = positions
        self.all_rows = all_rows
        self.ranks = ranks

    @property
    def scale(self) -> bool:  # type: ignore[override]
        return self.encoder is None or self.encoder.scale

    @property
    def is_text(self) -> bool:
        return all(plan["kind"] == "prose" for plan in self.encoder_.used_plans)

    def number_features(self) -> np.ndarray:
        return np.flatnonzero(self.encoder_.feature_kinds() == "number")

    def scale_names(self) -> tuple[list[str], np.ndarray]:
        """The features of a category, or of free text, share their column's name."""
        names: list[str] = []
        sizes: list[int] = []
        for plan in self.encoder_.used_plans:
            is_whole = plan["kind"] in ("text", "prose")
            names += (own := [str(plan["name"])] if is_whole else feature_names(plan))
            sizes += [len(feature_kinds(plan)) if is_whole else 1] * len(own)
        return names, np.arange(len(names)).repeat(sizes)

    def _fit_encoding(self, X: Any) -> None:
        self.encoder_ = (TableEncoder() if self.encoder is None else clone(self.encoder)).fit(X)

    def _find_groups(self, X: Any) -> Any:
        names = [plan["name"] for plan in self.encoder_.plans_ if plan.get("groups")]
        return join_columns(as_frame(X), names)[0] if names else None

    def _encode(self, X: Any) -> Any:
        if self.positions and isinstance(X, pd.DataFrame) and X.columns.dtype.kind == "i":
            X = X.set_axis(self.name_by_position(X.shape[1]), axis=1)  # pandas found no header
        sparse = self.encoder_.maker.is_sparse and (
            self.estimator is None or get_tags(self.estimator).input_tags.sparse
        )
        return self.encoder_.transform(X, sparse)

    def name_by_position(self, width: int) -> list[str]:
        """The names of training, for a table of so many columns. It may lack the target."""
        names = self.positions or []
        if width == len(names) - 1 and self.target is not None:
            names = [name for name in names if name != self.target]
        if width != len(names):
            raise ValueError(
                f"the table has {width} columns, but the model's had {len(names)}; they go by "
                "position, since it had no header"
            )
        return names
