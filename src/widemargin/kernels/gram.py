"""What solvers and models ask of a kernel. No caller asks which class it has."""

import math
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.simd import LANES, WIDE_BYTES
from widemargin.runtime.threads import ThreadPool

Matrix = Any  # a C-ordered float32 or float64 array, or a CSR matrix without duplicate entries
Precision = type[np.float32] | type[np.float64]

LONGEST_PANEL = WIDE_BYTES // 4  # rows; every panel's length divides it
VALUE_FLOOR = 2.0**-10  # see `Gram.float32_error`


class SparseWeights(NamedTuple):
    """A CSR matrix with a row for each support vector and a column for each output."""

    values: np.ndarray
    outputs: np.ndarray
    starts: np.ndarray
    width: int  # the number of outputs

    def sums(self, values: np.ndarray) -> np.ndarray:
        """values @ the matrix"""
        terms = values.repeat(self.starts[1:] - self.starts[:-1]) * self.values
        return np.bincount(self.outputs, terms, self.width)

    def matrix(self) -> sp.csr_array:
        return sp.csr_array(self[:3], (len(self.starts) - 1, self.width))


def tile_width(count: int, precision: Precision) -> int:
    """Room for `count` values and more, so that the rows of a tile fall in different cache sets."""
    return (-(-count // LANES[precision]) | 1) * LANES[precision]


def slowdown(precision: Precision) -> int:
    """The cost of work in this precision, over its cost in float32."""
    return 2 if precision is np.float64 else 1


class Accelerator(Protocol):
    """A device that solves problems where its kernel values lie. Threads' calls are merged."""

    batch_variables: int
    """In all the problems of a batch, that keep it busy."""

    at_once: int
    """Batches that it can have in progress."""

    def solve_batch(self, problems: Any, limits: Any, pool: ThreadPool, watch: Any) -> Any:
        """`Solutions` after a bounded number of steps, or None if it cannot take the problems."""

    def release(self) -> None:
        """Give back its memory, after which the `Gram` computes no more values."""


class Gram(Protocol):
    """The kernel matrix K of the training rows, which is never stored whole.

    A subclass must give the first three attributes, `tile` and `product`. The rest have defaults,
    and each override opens a faster path.
    """

    magnitudes: np.ndarray
    """By row: K[i, j] is off by about (magnitudes[i] + magnitudes[j]) x the rounding unit."""

    start_precision: Precision
    """The precision in which descent begins."""

    seconds_per_value: float
    """From `runtime.costs`."""

    design: Any = None
    """If K is X X', that X as a `Design`. The primal solvers then take part."""

    accelerator: Accelerator | None = None

    typical_value: float = 1.0
    """A row's root mean square, if it is known to be small. Rounding errors shrink with it."""

    skips_squares: bool = False
    """Whether `tile` saves work when it is given a `corner`."""

    row_group: int = 1
    """The rounding of a row's `product` may depend on the others in its run of so many."""

    def tile(
        self, rows: np.ndarray, precision: Precision, pool: ThreadPool, corner: int = 0
    ) -> np.ndarray:
        """K[rows, rows] in the top left of an array whose width is `tile_width`.

        It holds until this thread asks for another. The two squares on the diagonal that meet at
        a positive `corner` are not wanted.
        """

    def product(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
        precision: Precision,
        pool: ThreadPool,
    ) -> np.ndarray:
        """K[rows, columns] @ weights, summed in float64."""

    def tile_values(self, rows: np.ndarray) -> int:
        """How many values `tile` computes."""
        return len(rows) ** 2

    def product_seconds(self, rows: int, columns: int, precision: Precision = np.float32) -> float:
        """The cost of a `product` of this shape."""
        return rows * columns * self.seconds_per_value * slowdown(precision)

    def negligible(self, precision: Precision) -> float:
        """The largest value that it may take as zero."""
        return 0.0

    def float32_error(self) -> float:
        """The measured error of a float32 value, over (|K[i, j]| + VALUE_FLOOR) x the magnitudes.

        It is infinite unless values are so costly that certificates should rest on float32 ones.
        """
        return math.inf

    def values_skipped(self) -> int:
        """How many values the calling thread's products have so far not had to compute."""
        return 0

    def cells(self, rows: np.ndarray, size: int, pool: ThreadPool) -> list[np.ndarray]:
        """Places in `rows`, cut into cells of at most `size` that hardly interact; or none."""
        return []

    def symmetric_product(
        self, rows: np.ndarray, weights: np.ndarray, precision: Precision, pool: ThreadPool
    ) -> np.ndarray:
        """K[rows, rows] @ weights"""
        return self.product(rows, rows, weights, precision, pool)

    def symmetric_columns(self, count: int) -> float:
        """How many values `symmetric_product` computes for each of `count` rows."""
        return count

    def storing_pays(self, seconds: float) -> bool:
        """Whether `rectangle` exists, and a value from it takes longer than this."""
        return False

    def rectangle(
        self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, pool: ThreadPool
    ) -> None:
        """out[j, i] = K[rows[i], columns[j]]"""
        raise TypeError(f"{type(self).__name__} computes no rectangles.")

    def representatives(self) -> np.ndarray:
        """For each row, the first that is known to equal it, in an array that may be changed."""
        return np.arange(len(self.magnitudes))


class Expansion(Protocol):
    """Weighted sums of kernel values against fixed support vectors."""

    def __call__(self, X: Matrix, pool: ThreadPool) -> np.ndarray:
        """K(X, support vectors) @ weights in float64, as a new array with a row for each of X."""


@runtime_checkable
class Estimating(Expansion, Protocol):
    """An `Expansion` that can be quicker where few digits are wanted."""

    def estimate(self, X: Matrix, pool: ThreadPool) -> tuple[np.ndarray, np.ndarray | None]:
        """The sums, and by output a bound on their error; or None, if they have all digits."""
