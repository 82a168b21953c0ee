"""The compiled scan of LIBSVM text: lines of leading numbers, then `index:value` pairs."""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import compiled, helper

MAX_INDEX = 2**31 - 2
OK, BAD_NUMBER, HUGE_INDEX, NO_COLON = range(4)
LEADING = -1  # in place of an index, for a number before the pairs

_POWERS = 10.0 ** np.arange(23)  # all exact in float64
_NEWLINE, _COLON, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E = b"\n:#+-.09e"
_QID = tuple(b"qid:")


class Tokens(NamedTuple):
    """By number, its value, index and place; by row, its first number."""

    values: np.ndarray  # NaN where only a full-precision parser can round it correctly
    indices: np.ndarray
    places: np.ndarray
    starts: np.ndarray


@helper
def _ends_token(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13 or byte == _HASH


@helper
def _digits(text: np.ndarray, at: int, number: float) -> tuple[int, float]:
    while _ZERO <= text[at] <= _NINE:
        number = 10 * number + (text[at] - _ZERO)
        at += 1
    return at, number


@helper
def _number(text: np.ndarray, at: int) -> tuple[int, float]:
    """Where the number at `at` ends, or -1, and its value."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    first = at + (text[at] == _MINUS or text[at] == _PLUS)
    at, mantissa = _digits(text, first, 0.0)
    count, exponent = at - first, 0.0
    if text[at] == _POINT:
        point = at + 1
        at, mantissa = _digits(text, point, mantissa)
        count, exponent = count + at - point, float(point - at)
    if count and (text[at] | 32) == _E:
        negative = text[at + 1] == _MINUS
        first = at + 1 + (negative or text[at + 1] == _PLUS)
        at, power = _digits(text, first, 0.0)
        count, exponent = at - first, exponent - power if negative else exponent + power
    if not count or not _ends_token(text[at]):
        return -1, 0.0
    if mantissa >= 2.0**53 or abs(exponent) > 22:
        return at, np.nan
    # Both operands are exact, so the one rounding gives the nearest float64 (Clinger, 1990).
    scale = _POWERS[int(abs(exponent))]
    return at, sign * (mantissa * scale if exponent > 0 else mantissa / scale)


@compiled
def count_tokens(text: np.ndarray) -> int:
    count = 0
    for at in range(1, len(text)):
        count += (text[at] <= 32 or text[at] == _HASH) and text[at - 1] > 32
    return count


@compiled
def scan(text: np.ndarray, out: Tokens) -> tuple[int, int, int, int]:
    """Returns a status, the place of any fault, and the counts of rows and numbers.

    `text` must end in a newline, which stops every inner loop.
    """
    at = rows = size = 0
    paired = False
    out.starts[0] = 0
    while at < len(text):
        if text[at] == _HASH:
            while text[at] != _NEWLINE:
                at += 1
        if _ends_token(text[at]):
            if text[at] == _NEWLINE and size > out.starts[rows]:
                rows, paired = rows + 1, False
                out.starts[rows] = size
            at += 1
            continue
        token, matched = at, 0
        while matched < 4 and text[at + matched] == _QID[matched]:
            matched += 1
        colon, index = _digits(text, at, 0.0)
        if matched == 4:  # a ranking file's query number
            at = _number(text, at + 4)[0]
            if at < 0:
                return BAD_NUMBER, token, rows, size
            continue
        if text[colon] == _COLON and colon > at:
            if index > MAX_INDEX:
                return HUGE_INDEX, token, rows, size
            at, paired = colon + 1, True
        end, value = _number(text, at)
        if end < 0:
            return BAD_NUMBER, token, rows, size
        if paired and at == token:
            return NO_COLON, token, rows, size
        out.values[size], out.places[size] = value, at
        out.indices[size] = int(index) if paired else LEADING
        at, size = end, size + 1
    return OK, 0, rows, size
