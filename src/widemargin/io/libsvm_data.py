"""LIBSVM's data format: `label index:value index:value ...`, one row a line."""

import re
from typing import NamedTuple, NoReturn

import numpy as np
import scipy.sparse as sp

from widemargin.io import scanner
from widemargin.io.files import StrPath, read_text

_TOKEN = re.compile(rb"[^\s#]*")
# Where the values have decimal commas too, so may the label.
_SEVERAL_LABELS = re.compile(rb"[-+]?\d+(, ?[-+]?\d+)+(\s+[^\s,]*:[^\s,]*)*\s*(#|$)")
_FORMAT = "each line should read 'label index:value index:value ...'"


class LibsvmRows(NamedTuple):
    leading: np.ndarray  # by row, the numbers before its pairs: none, a label, or more
    X: sp.csr_array  # column j holds index j


class _Text:
    def __init__(self, name: StrPath, text: bytes, first_line: int) -> None:
        self.name, self._first_line = name, first_line
        self.bytes = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n"

    def token(self, place: int) -> bytes:
        match = _TOKEN.match(self.bytes, place)
        return match[0] if match else b""

    def refuse(self, place: int, cause: str) -> NoReturn:
        line = self.bytes.count(b"\n", 0, place) + self._first_line
        raise ValueError(f"{self.name}, line {line}: {cause}")


def _explain(status: int, token: str, line: bytes) -> str:
    shown = repr(token if len(token) <= 40 else token[:37] + "...")
    index, colon, value = token.rpartition(":")
    if status == scanner.HUGE_INDEX:
        return f"the index in {shown} is above the limit of {scanner.MAX_INDEX:,}"
    if status == scanner.NO_COLON:
        return f"{shown} has no index; {_FORMAT}"
    if not value:
        return f"{shown} is missing its value, which must follow the colon directly"
    if value.lower().lstrip("+-") in ("nan", "na", "n/a", "?", "inf", "infinity"):
        return f"{shown} is missing, NaN or infinite; every value must be a finite number"
    if not colon and _SEVERAL_LABELS.match(line):
        return f"{shown} gives a row several labels; train one model for each label instead"
    if "," in token or ";" in token:
        return f"{shown} has a comma or semicolon; use spaces between fields and a decimal point"
    if colon and not index.isdecimal():
        return f"the index in {shown} is not a whole number, 0 or more"
    return f"{shown} is not a number; {_FORMAT}"


def parse(name: StrPath, data: bytes, most_leading: int = 1, first_line: int = 1) -> LibsvmRows:
    """Rows from text. Every row must begin with equally many numbers, at most `most_leading`."""
    text = _Text(name, data, first_line)
    codes = np.frombuffer(text.bytes, np.uint8)
    room = scanner.count_tokens(codes)
    tokens = scanner.Tokens(
        np.empty(room),
        np.empty(room, np.int32),
        np.empty(room, np.int64),
        np.empty(min(room, text.bytes.count(b"\n")) + 1, np.int64),
    )
    status, place, rows, size = scanner.scan(codes, tokens)
    if status != scanner.OK:
        rest = text.bytes[place : text.bytes.index(b"\n", place)]
        text.refuse(place, _explain(status, text.token(place).decode(errors="replace"), rest))
    values, indices, places = (array[:size] for array in tokens[:3])
    starts = tokens.starts[: rows + 1]

    long = np.flatnonzero(np.isnan(values))
    values[long] = [float(text.token(place)) for place in places[long].tolist()]
    for entry in long[np.isinf(values[long])]:
        text.refuse(places[entry], "a value is too large for float64")

    leads = indices == scanner.LEADING
    counts = np.add.reduceat(leads, starts[:-1], dtype=np.intp) if rows else starts[:0]
    width = int(counts[0]) if rows else most_leading
    for row in np.flatnonzero((counts != width) | (counts > most_leading))[:1]:
        expected = "a number has no index" if counts[row] > most_leading else "a number is missing"
        cause = "only some lines have a label" if counts[row] + width == 1 else expected
        text.refuse(places[starts[row]], f"{cause}; {_FORMAT}")

    shape = rows, int(indices.max(initial=0)) + 1
    X = sp.csr_array((values[~leads], indices[~leads], starts - width * np.arange(rows + 1)), shape)
    if not X.has_canonical_format:
        X.sort_indices()
        owners = np.arange(rows).repeat(np.diff(X.indptr))
        for entry in np.flatnonzero((np.diff(X.indices) == 0) & (np.diff(owners) == 0))[:1]:
            text.refuse(places[starts[owners[entry]]], f"index {X.indices[entry]} appears twice")
    return LibsvmRows(values[leads].reshape(rows, width), X)


def format_rows(leading: list[str], X: sp.csr_array, number: str) -> str:
    """Lines of `leading` text and then pairs, each followed by a space, as LIBSVM writes them."""
    values, places = np.unique(X.data, return_inverse=True)
    indices, columns = np.unique(X.indices, return_inverse=True)
    words = np.empty((X.nnz, 2), object)
    words[:, 0] = np.array([f"{index}:" for index in indices.tolist()], object)[columns]
    words[:, 1] = np.array([f"{value:{number}} " for value in values.tolist()], object)[places]
    flat, starts = words.ravel().tolist(), (2 * X.indptr.astype(np.intp)).tolist()
    return "".join(
        f"{text} {''.join(flat[first:last])}\n"
        for text, first, last in zip(leading, starts, starts[1:], strict=False)
    )


def read_libsvm(path: StrPath) -> tuple[sp.csr_array, np.ndarray | None]:
    """A file's rows, with index j in column j, and its labels if it has any."""
    leading, X = parse(path, read_text(path))
    if not len(leading):
        raise ValueError(f"{path}: the file has no rows")
    return X, leading[:, 0] if leading.size else None
