"""The model that `widemargin train` saves for LIBSVM text."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_regressor
from sklearn.utils import check_array

from widemargin.io.columns import column_ranges, dense_deviations
from widemargin.kernels.layout import keep_columns, subtract_row
from widemargin.tables.preparing.model import PreparedModel
from widemargin.tables.preparing.scaling import has_unit_rows, wild_columns


class FileModel(PreparedModel):
    """An estimator on sparse rows of any width, whose column 0 is the file's `first_index`.

    With `scale`, each feature is divided by its range in training. One whose range lacks zero
    is first moved to start or end there, so zeros stay zeros and sparse rows stay sparse.
    Features that were constant in training, or absent from it, are then ignored. Rows of unit
    length, such as tf-idf, have been scaled already, and are left alone. Wild values, such as
    -9999 among small ones, are clipped first.

    Regression suffers more when a long tail squeezes a feature, so there a feature that most rows
    have is divided by its standard deviation instead.
    """

    has_unit_rows_ = False
    wild_columns_ = np.zeros(0, np.intp)

    def __init__(
        self,
        estimator: Any,
        scale: bool = True,
        first_index: int = 1,
        all_rows: bool = False,
        ranks: bool = False,
    ) -> None:
        self.estimator = estimator
        self.scale = scale
        self.first_index = first_index
        self.all_rows = all_rows
        self.ranks = ranks

    @property
    def is_text(self) -> bool:
        return self.has_unit_rows_

    def number_features(self) -> np.ndarray:
        return self.columns_ if self.scales_features else np.zeros(0, np.intp)

    def scale_names(self) -> tuple[Sequence[int], np.ndarray]:
        """The names are the file's indices."""
        return range(self.first_index, self.first_index + self.n_features_in_), np.arange(
            self.n_features_in_
        )

    @property
    def scales_features(self) -> bool:
        return self.scale and not self.has_unit_rows_

    def fit_estimator(self, features: Any, y: Any, groups: Any, **arguments: Any) -> Self:
        super().fit_estimator(features, y, groups, **arguments)
        self.estimator_.first_index_ = self.first_index_ = self.first_index
        return self

    def _fit_encoding(self, X: Any) -> None:
        X = sp.csr_array(X, dtype=np.float64)
        self.n_features_in_ = X.shape[1]
        self.has_unit_rows_ = has_unit_rows(X)
        if self.scales_features:
            self.wild_columns_, self.limits_ = wild_columns(X)
            columns, least, greatest = column_ranges(self._clipped(X))
            varies = greatest > least
            self.columns_, self.half_ranges_ = columns[varies], (greatest / 2 - least / 2)[varies]
            self.offsets_ = np.clip(0, least, greatest)[varies]
            if is_regressor(self):
                self.half_ranges_ *= dense_deviations(keep_columns(self._encode(X), self.columns_))

    def _clipped(self, X: sp.csr_array) -> sp.csr_array:
        if not len(self.wild_columns_):
            return X
        X, wild = X.copy(), np.isin(X.indices, self.wild_columns_)
        low, high = self.limits_[self.wild_columns_.searchsorted(X.indices[wild])].T
        X.data[wild] = X.data[wild].clip(low, high)
        return X

    def _encode(self, X: Any) -> sp.csr_array:
        X = sp.csr_array(check_array(X, accept_sparse="csr", dtype=np.float64))
        if not self.scales_features:
            return X
        n, moved = X.shape[0], np.flatnonzero(self.offsets_)
        X = subtract_row(keep_columns(self._clipped(X), self.columns_), moved, self.offsets_[moved])
        values = X.data / 2 / self.half_ranges_[X.indices]
        return sp.csr_array((values, self.columns_[X.indices], X.indptr), (n, self.n_features_in_))
