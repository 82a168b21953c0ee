"""The values of each built-in kernel, between new rows and support vectors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.export.onnx.vectors import Term, Vectors
from widemargin.export.refusal import ExportError
from widemargin.io.columns import column_ranges
from widemargin.kernels.function import KernelFunction
from widemargin.kernels.gram import Matrix
from widemargin.kernels.layout import Layout, keep_columns

_FAR = 1e3  # widths of the kernel from the median; products of such values keep ten digits
_HIGH_BITS = 24  # products of such numbers, and their sums, are exact in float64
_TINY = 1e-300  # the least divisor, where the dividend is zero if the divisor is
_SMALL = 1e-30  # the same, to be added: ONNX Runtime drops a term that is zero in float32


def _square(a: Any, b: Any) -> Any:
    difference = a - b
    return difference * difference


def _beside(matrix: Matrix, *columns: np.ndarray) -> sp.csr_array:
    return sp.hstack([matrix, sp.csr_array(np.column_stack(columns))], "csr")


def _row_sums(matrix: Matrix) -> np.ndarray:
    return np.asarray(matrix.sum(axis=1)).ravel()


class KernelValues:
    """`values(x)` is K(x, matrices[which]), and takes about `entries` doubles for each row of x."""

    def __init__(
        self, g: Graph, function: KernelFunction, matrices: Sequence[Matrix], which: Tensor | None
    ) -> None:
        if function.kind not in FORMULAS:
            raise ExportError(f"The kernel {function.kind!r} cannot be exported.")
        self.g, self.function, self.entries = g, function, 1.0
        self._matrices, self._which = [sp.csr_array(each) for each in matrices], which
        self._gammas = np.broadcast_to(function.gamma, matrices[0].shape[1]) * 1.0
        self.values: Callable[[Tensor], Tensor] = FORMULAS[function.kind](self)

    def _dots(self, matrices: Sequence[Matrix]) -> Callable[[Tensor], Tensor]:
        vectors = Vectors(self.g, matrices, self._which)
        self.entries = max(self.entries, vectors.entries)
        return vectors.dots

    def _sums(
        self, matrices: Sequence[Matrix], term: Term, dense: bool = False
    ) -> Callable[[Tensor], Tensor]:
        vectors = Vectors(self.g, matrices, self._which, dense)
        self.entries = max(self.entries, vectors.entries)
        return partial(vectors.sums, term=term)

    def _scaled(self, scales: np.ndarray) -> list[sp.csr_array]:
        return [sp.csr_array(each * scales) for each in self._matrices]

    def _ones(self, x: Tensor) -> Tensor:
        return self.g.full(1.0, x.length(), 1)

    def _closeness(self, matrices: list[sp.csr_array]) -> Callable[[Tensor], Tensor]:
        """-|u - v|^2, as one product: (u, -|u|^2, 1) . (2 v, 1, -|v|^2)."""
        dots = self._dots(
            [_beside(2 * V, np.ones(V.shape[0]), -_row_sums(V * V)) for V in matrices]
        )
        return lambda u: dots(self.g.Concat(u, -(u * u).sum(1, True), self._ones(u), axis=1))

    def _fine_closeness(self, matrices: list[sp.csr_array]) -> Callable[[Tensor], Tensor]:
        """The same with twice the digits, for a kernel that takes its square root near zero.

        Each value is split into high bits and the rest, as in Ozaki's products. The high parts'
        distance has no rounding error, and the correction is too small for its own to matter.
        """
        longest = max(_row_sums(V * V).max(initial=1) for V in matrices) ** 0.5
        grid = 2.0 ** (np.ceil(np.log2(longest)) - _HIGH_BITS)
        highs = [(V / grid).rint() * grid for V in matrices]
        rough = self._closeness(highs)
        correction = self._dots(
            [
                _beside(
                    2 * sp.hstack([V - high, high]),
                    np.ones(V.shape[0]),
                    -_row_sums((V - high) * (V + high)),
                )
                for V, high in zip(matrices, highs, strict=True)
            ]
        )

        def closeness(u: Tensor) -> Tensor:
            high = self.g.Round(u / grid) * grid
            own = -((u - high) * (u + high)).sum(1, True)
            return rough(high) + correction(self.g.Concat(u, u - high, own, self._ones(u), axis=1))

        return closeness

    def exponents(self, factor: float, fine: bool = False) -> Callable[[Tensor], Tensor]:
        """-factor sum(gamma (x - z)^2). Columns with far-out values go by differences."""
        scales, everyone = np.sqrt(factor * self._gammas), sp.vstack(self._matrices, "csr")
        layout = Layout(everyone, centre=True)
        shift = -layout.shifted(np.zeros((1, len(scales))))[0]
        centred = [sp.csr_array(layout.shifted(each) * scales) for each in self._matrices]
        columns, least, greatest = column_ranges(sp.vstack(centred, "csr"))
        far = columns[np.maximum(-least, greatest) > _FAR].astype(np.int64)
        near = np.setdiff1d(np.arange(len(scales)), far)
        by_products = self._fine_closeness if fine else self._closeness
        closeness = by_products([keep_columns(each, near) for each in centred])
        if not len(far):
            return lambda x: closeness((x - shift) * scales)
        distances = self._sums([keep_columns(each, far) for each in centred], _square, dense=True)

        def exponents(x: Tensor) -> Tensor:
            u = (x - shift) * scales
            return closeness(u[:, near]) - distances(u[:, far])

        return exponents

    def linear(self) -> Callable[[Tensor], Tensor]:
        return self._dots(self._matrices)

    def _affine(self) -> Callable[[Tensor], Tensor]:
        dots = self._dots(self._scaled(self._gammas))
        return lambda x: dots(x) + float(self.function.coef0)

    def poly(self) -> Callable[[Tensor], Tensor]:
        affine = self._affine()
        return lambda x: self.g.Pow(affine(x), float(self.function.degree))

    def sigmoid(self) -> Callable[[Tensor], Tensor]:
        affine = self._affine()
        return lambda x: self.g.Tanh(affine(x))

    def rbf(self) -> Callable[[Tensor], Tensor]:
        exponents = self.exponents(1)
        return lambda x: self.g.Exp(exponents(x))

    def matern(self, order: int) -> Callable[[Tensor], Tensor]:
        exponents = self.exponents(2 * order + 1, fine=order == 0)

        def values(x: Tensor) -> Tensor:
            r = self.g.Sqrt(squares := abs(exponents(x)))
            if order == 0:
                return self.g.Exp(-r)
            return self.g.Exp(-r) * (1.0 + r if order == 1 else 1.0 + r + squares / 3.0)

        return values

    def _decaying(self, term: Term) -> Callable[[Tensor], Tensor]:
        sums = self._sums(self._scaled(self._gammas), term)
        return lambda x: self.g.Exp(-sums(x * self._gammas))

    def _not_negative(self, values: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        fault = f"the {self.function.kind} kernel takes no negative values"
        return lambda x: values(self.g.checked(x, x >= 0.0, fault))

    def laplacian(self) -> Callable[[Tensor], Tensor]:
        return self._decaying(lambda a, b: abs(a - b))

    def chi2(self) -> Callable[[Tensor], Tensor]:
        return self._not_negative(self._decaying(lambda a, b: _square(a, b) / (a + _SMALL + b)))

    def intersection(self) -> Callable[[Tensor], Tensor]:
        def least(a: Any, b: Any) -> Any:
            return self.g.Min(a, b) if isinstance(a, Tensor) else np.minimum(a, b)

        return self._not_negative(self._sums(self._matrices, least))

    def tanimoto(self) -> Callable[[Tensor], Tensor]:
        dots = self._dots(self._matrices)
        norms = self.g.pick([_row_sums(V * V) for V in self._matrices], self._which)

        def values(x: Tensor) -> Tensor:
            shared = dots(x)
            return shared / self.g.Max((x * x).sum(1, True) + norms - shared, _TINY)

        return values

    def cosine(self) -> Callable[[Tensor], Tensor]:
        lengths = [np.sqrt(_row_sums(V * V) + _TINY) for V in self._matrices]
        dots = self._dots([V / n[:, None] for V, n in zip(self._matrices, lengths, strict=True)])
        return lambda x: dots(x / self.g.Sqrt(self.g.Max((x * x).sum(1, True), _TINY)))


FORMULAS: dict[str, Callable[[KernelValues], Callable[[Tensor], Tensor]]] = {
    "linear": KernelValues.linear,
    "poly": KernelValues.poly,
    "rbf": KernelValues.rbf,
    "sigmoid": KernelValues.sigmoid,
    "laplacian": KernelValues.laplacian,
    "matern12": partial(KernelValues.matern, order=0),
    "matern32": partial(KernelValues.matern, order=1),
    "matern52": partial(KernelValues.matern, order=2),
    "chi2": KernelValues.chi2,
    "intersection": KernelValues.intersection,
    "tanimoto": KernelValues.tanimoto,
    "cosine": KernelValues.cosine,
}
