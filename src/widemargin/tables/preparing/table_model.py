"""The model that `widemargin train` saves for a table."""

from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin.tables.preparing.encoder import TableEncoder
from widemargin.tables.preparing.model import PreparedModel


class TableModel(PreparedModel):
    """An estimator on data frames, whose columns it finds by name.

    Parameters
    ----------
    estimator : an estimator of widemargin
    encoder : TableEncoder or None, default=None
        Prepares the columns. If it scales them, a regression's target is standardised too.
    target : str or None, default=None
        The column that holds the answers, for `widemargin evaluate`.
    positions : list of str, or None, default=None
        If the training file had no header, the names given to its columns, target included.
    """

    def __init__(
        self,
        estimator: Any,
        encoder: TableEncoder | None = None,
        target: str | None = None,
        positions: list[str] | None = None,
    ) -> None:
        self.estimator = estimator
        self.encoder = encoder
        self.target = target
        self.positions = positions

    @property
    def scale(self) -> bool:  # type: ignore[override]
        return self.encoder is None or self.encoder.scale

    def fit_features(self, X: Any) -> np.ndarray:
        self.encoder_ = TableEncoder() if self.encoder is None else clone(self.encoder)
        return self.encoder_.fit_transform(X)

    def features(self, X: Any) -> np.ndarray:
        if self.positions and hasattr(X, "columns") and X.columns.dtype.kind == "i":
            X = self.by_position(X)  # as pandas reads a file with no header
        return self.encoder_.transform(X)

    def by_position(self, frame: Any) -> Any:
        """The frame with the names of training. It may lack the target."""
        names = self.positions or []
        if frame.shape[1] == len(names) + 1 and frame.iloc[:, -1].fillna("").eq("").all():
            frame = frame.iloc[:, :-1]  # each row ends in a separator
        if frame.shape[1] == len(names) - 1 and self.target is not None:
            names = [name for name in names if name != self.target]
        if frame.shape[1] != len(names):
            raise ValueError(
                f"the table has {frame.shape[1]} columns, but the model's had {len(names)}; they "
                "go by position, since it had no header"
            )
        return frame.set_axis(names, axis=1)
