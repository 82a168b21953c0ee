# mypy: disable-error-code="no-untyped-def"
"""The Triton kernels for kernel values. Each launch serves many *jobs*, the rows of a table.

A job names a run of `rows` and a run of `columns`, which hold row numbers of the packed data.
Triton reads annotations, so only compile-time constants have them.
"""

import triton
import triton.language as tl

from widemargin.kernels import catalogue

JOB_FIELDS = tl.constexpr(4)  # first row, height, first column, width
HEIGHT, WIDTH = tl.constexpr(1), tl.constexpr(3)
_EXP2, _TANH = tl.constexpr(catalogue.EXP2), tl.constexpr(catalogue.TANH)
_POWER = tl.constexpr(catalogue.POWER)


@triton.jit
def read_job(jobs, number):
    at = jobs + JOB_FIELDS * number
    return tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3)


@triton.jit
def _values(
    left, left_terms, right, right_terms, rows, columns, depth, degree,
    FUNCTION: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """K[rows, columns], from rows as `rows.Packed` describes them. DEPTH divides `depth`."""
    k = tl.arange(0, DEPTH)
    x = tl.zeros((rows.shape[0], columns.shape[0]), left_terms.dtype.element_ty)
    if left.dtype.element_ty == tl.float64:
        us = left + rows[:, None] * depth + k[None, :]
        vs = right + columns[None, :] * depth + k[:, None]
        for first in range(0, depth, DEPTH):
            x = tl.dot(tl.load(us + first), tl.load(vs + first), x, out_dtype=tl.float64)
    else:
        us = left + rows[:, None] * (2 * depth) + k[None, :]
        vs = right + columns[None, :] * (2 * depth) + k[:, None]
        small = tl.zeros_like(x)  # apart, since tensor cores truncate each addition
        for first in range(0, depth, DEPTH):
            u, v = tl.load(us + first), tl.load(vs + first)
            x = tl.dot(u, v, x)
            small = tl.dot(u, tl.load(vs + depth + first), small)
            small = tl.dot(tl.load(us + depth + first), v, small)
        x = (x + small) * tl.load(left_terms + 2 * rows + 1)[:, None]
        x *= tl.load(right_terms + 2 * columns + 1)[None, :]
    x += tl.load(left_terms + 2 * rows)[:, None] + tl.load(right_terms + 2 * columns)[None, :]
    if FUNCTION == _EXP2:
        values = tl.exp2(x)
    elif FUNCTION == _TANH:
        values = 1 - 2 / (tl.exp2(tl.minimum(x, 60.0)) + 1)
    else:
        tl.static_assert(FUNCTION == _POWER, "this outer function has no branch")
        values = tl.full(x.shape, 1, x.dtype)
        for _ in range(degree):
            values *= x
    return values


@triton.jit(do_not_specialize=["degree"])
def tiles(
    left, left_terms, right, right_terms, depth, degree, jobs, rows, columns, out,
    FUNCTION: tl.constexpr, TALL: tl.constexpr, WIDE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """Store each job's matrix, row after row. The grid is (pieces, jobs).

    The jobs have one shape, but for those whose height is zero.
    """
    first_row, height, first_column, width = read_job(jobs, tl.program_id(1))
    across = tl.cdiv(width, WIDE)
    top, side = tl.program_id(0) // across * TALL, tl.program_id(0) % across * WIDE
    if top < height:
        i, j = top + tl.arange(0, TALL), side + tl.arange(0, WIDE)
        values = _values(
            left, left_terms, right, right_terms, tl.load(rows + first_row + i, i < height, 0),
            tl.load(columns + first_column + j, j < width, 0), depth, degree, FUNCTION, DEPTH,
        )  # fmt: skip
        places = (tl.program_id(1) * height + i[:, None]) * width + j[None, :]
        tl.store(out + places, values, (i[:, None] < height) & (j[None, :] < width))


@triton.jit(do_not_specialize=["degree"])
def products(
    left, left_terms, right, right_terms, depth, degree, jobs, rows, columns, weights, out,
    FUNCTION: tl.constexpr, TALL: tl.constexpr, WIDE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """Subtract each job's K @ weights from `out`. The grid is (runs of TALL rows, jobs).

    `weights` lies beside `columns`, and `out` beside `rows`.
    """
    first_row, height, first_column, width = read_job(jobs, tl.program_id(1))
    top = tl.program_id(0) * TALL
    if (top < height) & (width > 0):
        i = top + tl.arange(0, TALL)
        own = tl.load(rows + first_row + tl.minimum(i, height - 1))
        sums = tl.zeros((TALL,), tl.float64)
        for side in range(0, width, WIDE):
            j = side + tl.arange(0, WIDE)
            # Past the end, the last column is read again, with no weight.
            others = tl.load(columns + first_column + tl.minimum(j, width - 1))
            values = _values(
                left, left_terms, right, right_terms, own, others, depth, degree, FUNCTION, DEPTH
            )
            factors = tl.load(weights + first_column + j, j < width, 0.0).to(values.dtype)
            sums += tl.sum(values * factors[None, :], 1).to(tl.float64)
        at = out + first_row + i
        tl.store(at, tl.load(at, i < height) - sums, i < height)
