"""What `svm-scale` does: each feature's range, the range file, and the scaled rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.io.columns import column_ranges
from widemargin.io.files import StrPath, read_text, write_atomically
from widemargin.io.libsvm_data import format_rows
from widemargin.io.scanner import MAX_INDEX
from widemargin.kernels.layout import keep_columns

Limits = tuple[float, float]


class Ranges(NamedTuple):
    limits: Limits
    indices: np.ndarray  # of the features that vary, rising
    least: np.ndarray
    greatest: np.ndarray
    y: tuple[Limits, Limits] | None  # the labels' limits, then their range


def measure(X: sp.csr_array, y: np.ndarray, limits: Limits, y_limits: Limits | None) -> Ranges:
    indices, least, greatest = column_ranges(X)
    varies, labels = greatest > least, y_limits and (y_limits, (float(y.min()), float(y.max())))
    return Ranges(limits, indices[varies], least[varies], greatest[varies], labels)


def write_ranges(ranges: Ranges, path: StrPath) -> None:
    def line(*numbers: float) -> str:
        return " ".join(f"{number:.17g}" for number in numbers)

    labels = ["y", line(*ranges.y[0]), line(*ranges.y[1])] if ranges.y else []
    features = map(line, ranges.indices, ranges.least, ranges.greatest)
    write_atomically(path, "\n".join([*labels, "x", line(*ranges.limits), *features, ""]).encode())


def read_ranges(path: StrPath) -> Ranges:
    lines = [
        (n, text.split())
        for n, text in enumerate(read_text(path).lower().splitlines(), 1)
        if text.strip()
    ]

    def numbers(place: int, meaning: str) -> list[float]:
        """The last two numbers of a line are always the ends of an interval."""
        number, words = lines[place] if place < len(lines) else (lines[-1][0] + 1, [])
        try:
            values = [float(word) for word in words]
        except ValueError:
            values = []
        valid = (
            len(values) == len(meaning.split())
            and np.isfinite(values).all()
            and values[-2] <= values[-1]
        )
        if not valid or (
            len(values) == 3 and not (values[0] % 1 == 0 and 0 <= values[0] <= MAX_INDEX)
        ):
            raise ValueError(f"{path}, line {number}: expected '{meaning}'")
        return values

    def interval(place: int, meaning: str) -> Limits:
        low, high = numbers(place, meaning)
        return low, high

    x = 3 if lines and lines[0][1] == [b"y"] else 0
    if len(lines) <= x or lines[x][1] != [b"x"]:
        raise ValueError(f"{path} is not a range file: it lacks the line 'x'")
    labels = (interval(1, "lower upper"), interval(2, "min max")) if x else None
    rows = {
        values[0]: values
        for values in (numbers(place, "index min max") for place in range(x + 2, len(lines)))
    }
    table = np.array([row for row in sorted(rows.values()) if row[1] < row[2]]).reshape(-1, 3)
    return Ranges(
        interval(x + 1, "lower upper"),
        table[:, 0].astype(np.intp),
        table[:, 1],
        table[:, 2],
        labels,
    )


def _mapped(
    values: np.ndarray, least: np.ndarray | float, greatest: np.ndarray | float, limits: Limits
) -> np.ndarray:
    lower, upper = limits
    with np.errstate(all="ignore"):
        between = lower + (upper - lower) * (values - least) / (greatest - least)
    scaled = np.where(values == least, lower, np.where(values == greatest, upper, between))
    if not np.isfinite(scaled).all():
        raise ValueError("a scaled value is not finite: a range is empty, or too wide for float64")
    return scaled


def scaled_text(X: sp.csr_array, y: np.ndarray, ranges: Ranges) -> Iterator[str]:
    """The scaled file, a piece at a time. Absent entries count as zeros, and are scaled too."""
    X, y = keep_columns(X, ranges.indices), _mapped(y, *ranges.y[1], ranges.y[0]) if ranges.y else y
    zeros = _mapped(0 * ranges.least, ranges.least, ranges.greatest, ranges.limits)
    X.data = _mapped(X.data, ranges.least[X.indices], ranges.greatest[X.indices], ranges.limits)
    step = 2**20 // (np.count_nonzero(zeros) + X.nnz // len(y) + 1) + 1
    for first in range(0, len(y), step):
        part = X[first : first + step]
        given = sp.csr_array((zeros[part.indices], part.indices, part.indptr), part.shape)
        everywhere = sp.csr_array(np.ones((part.shape[0], 1))) @ sp.csr_array(zeros[None])
        part = (everywhere - given) + part  # the first two cancel exactly where a value is given
        part.sort_indices()
        part = sp.csr_array(
            (part.data, ranges.indices[part.indices], part.indptr), (part.shape[0], MAX_INDEX + 1)
        )
        yield format_rows(
            [f"{label:.17g}" for label in y[first : first + step].tolist()], part, "g"
        )
