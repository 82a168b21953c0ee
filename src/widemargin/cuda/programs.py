# mypy: disable-error-code="no-untyped-def"
"""The Triton kernels. Each launch serves many *jobs*, which are rows of an int64 table.

A job names a run of `index` for its rows and one for its columns, and where its output begins.
Triton reads annotations, so only compile-time constants have them.
"""

import triton
import triton.language as tl

from widemargin.kernels import catalogue
from widemargin.solvers import problem

# By precision: the side of a program's square, the features that it takes at a time, and warps.
# Larger squares spill registers.
SHAPES = {32: (64, 32, 4), 64: (64, 16, 4)}
JOB_FIELDS = tl.constexpr(5)  # first row, rows, first column, columns, first output
SPLITS = tl.constexpr(8)  # programs that share a row's sum; fixed, and so is its rounding
STORED = tl.constexpr(-1)  # as FUNCTION: `left` is the whole kernel matrix, `depth` wide
_EXP2, _TANH = tl.constexpr(catalogue.EXP2), tl.constexpr(catalogue.TANH)
_POWER = tl.constexpr(catalogue.POWER)
_B, _G = tl.constexpr(problem.B), tl.constexpr(problem.G)
_LOW, _HIGH = tl.constexpr(problem.LOW), tl.constexpr(problem.HIGH)
_GROUP = tl.constexpr(problem.GROUP)


@triton.jit
def _job(jobs, number):
    at = jobs + JOB_FIELDS * number
    return tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3), tl.load(at + 4)


@triton.jit
def _values(
    left, left_biases, right, right_biases, rows, columns, depth, degree,
    FUNCTION: tl.constexpr, SIDE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """K[rows, columns], for SIDE of each."""
    if FUNCTION == STORED:
        values = tl.load(left + rows[:, None] * depth + columns[None, :])
    else:
        x = tl.zeros((SIDE, SIDE), left.dtype.element_ty)
        for first in range(0, depth, DEPTH):
            k = first + tl.arange(0, DEPTH)
            u = tl.load(left + rows[:, None] * depth + k[None, :], k[None, :] < depth, 0.0)
            v = tl.load(right + columns[None, :] * depth + k[:, None], k[:, None] < depth, 0.0)
            if x.dtype == tl.float64:
                x = tl.dot(u, v, x, out_dtype=tl.float64)
            else:  # three products of ten-bit halves, on the tensor cores
                x = tl.dot(u, v, x, input_precision="tf32x3")
        x += tl.load(left_biases + rows)[:, None] + tl.load(right_biases + columns)[None, :]
        if FUNCTION == _EXP2:
            values = tl.exp2(x)
        elif FUNCTION == _TANH:
            values = 1 - 2 / (tl.exp2(tl.minimum(x, 60.0)) + 1)
        else:
            tl.static_assert(FUNCTION == _POWER, "this outer function has no branch")
            values = tl.full((SIDE, SIDE), 1, x.dtype)
            for _ in range(degree):
                values *= x
    return values


@triton.jit(do_not_specialize=["degree"])
def tiles(
    left, left_biases, right, right_biases, depth, degree, index, jobs, out,
    FUNCTION: tl.constexpr, SIDE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """Store each job's matrix, row after row. The grid is (squares, jobs)."""
    first_row, height, first_column, width, first_out = _job(jobs, tl.program_id(1))
    across = (width + SIDE - 1) // SIDE
    top, side = tl.program_id(0) // across * SIDE, tl.program_id(0) % across * SIDE
    if top < height:
        i, j = top + tl.arange(0, SIDE), side + tl.arange(0, SIDE)
        rows = tl.load(index + first_row + i, i < height, 0)
        columns = tl.load(index + first_column + j, j < width, 0)
        values = _values(
            left, left_biases, right, right_biases, rows, columns, depth, degree,
            FUNCTION, SIDE, DEPTH,
        )  # fmt: skip
        inside = (i[:, None] < height) & (j[None, :] < width)
        tl.store(out + first_out + i[:, None] * width + j[None, :], values, inside)


@triton.jit(do_not_specialize=["degree"])
def products(
    left, left_biases, right, right_biases, depth, degree, index, jobs, weights, out,
    FUNCTION: tl.constexpr, SIDE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """out[row, split]: parts of each job's K @ weights. The grid is (row tiles, jobs, SPLITS).

    `weights` lies beside `index`.
    """
    first_row, height, first_column, width, first_out = _job(jobs, tl.program_id(1))
    top = tl.program_id(0) * SIDE
    if top < height:
        i = top + tl.arange(0, SIDE)
        rows, sums = tl.load(index + first_row + i, i < height, 0), tl.zeros((SIDE,), tl.float64)
        for side in range(tl.program_id(2) * SIDE, width, SPLITS * SIDE):
            j = side + tl.arange(0, SIDE)
            # Past the end, the job's first column is read again, with no weight.
            columns = tl.load(index + first_column + tl.where(j < width, j, 0))
            values = _values(
                left, left_biases, right, right_biases, rows, columns, depth, degree,
                FUNCTION, SIDE, DEPTH,
            )  # fmt: skip
            factors = tl.load(weights + first_column + j, j < width, 0.0).to(values.dtype)
            sums += tl.sum(values * factors[None, :], 1).to(tl.float64)
        tl.store(out + (first_out + i) * SPLITS + tl.program_id(2), sums, i < height)


@triton.jit(do_not_specialize=["total", "groups"])
def smo(matrices, jobs, state, total, groups, tols, steps, BLOCK: tl.constexpr):
    """`solvers.smo` with one program a problem. `steps` holds the limits, and then the counts.

    g and the two masks stay in registers, so a step costs two reductions. b and its bounds stay
    in memory, in float64, where only the two that move are read.
    """
    first, n, _, _, first_value = _job(jobs, tl.program_id(0))
    tile, own, k = matrices + first_value, state + first, tl.arange(0, BLOCK)
    b_at, low_at, high_at = own + _B * total, own + _LOW * total, own + _HIGH * total
    inside = k < n
    working: tl.constexpr = matrices.dtype.element_ty
    b = tl.load(b_at + k, inside, 0.0)
    rises, falls = b < tl.load(high_at + k, inside, 0.0), b > tl.load(low_at + k, inside, 0.0)
    own_group = tl.load(own + _GROUP * total + k, inside, 0.0).to(tl.int32)
    second = own_group != 0
    exact = tl.load(own + _G * total + k, inside, 0.0)
    # Only differences of g within a group matter, and they keep more digits about its multiplier.
    free0, free1 = rises & falls & ~second, rises & falls & second
    centre0 = tl.sum(tl.where(free0, exact, 0.0)) / tl.maximum(tl.sum(free0.to(tl.int32)), 1)
    centre1 = tl.sum(tl.where(free1, exact, 0.0)) / tl.maximum(tl.sum(free1.to(tl.int32)), 1)
    g = (exact - tl.where(second, centre1, centre0)).to(working)
    tl.store(own + _G * total + k, exact - g.to(tl.float64), inside)
    diagonal = tl.load(tile + k * (n + 1), inside, 1.0)

    tol, limit = tl.load(tols + tl.program_id(0)), tl.load(steps + tl.program_id(0))
    taken, group, settled = limit * 0, groups * 0, groups * 0
    while (settled < groups) & (taken < limit):
        group = groups - 1 - group
        settled += 1
        member = own_group == group
        top, i = tl.max(tl.where(rises & member, g, -float("inf")), 0, return_indices=True)
        row = tl.load(tile + i * n + k, inside, 0.0)
        corner = tl.load(tile + i * (n + 1))
        slopes = tl.where(falls & member, tl.maximum(top - g, 0.0), 0.0)
        gains = slopes * slopes / tl.maximum(diagonal + corner - 2 * row, 1e-20)
        gain, j = tl.max(gains, 0, return_indices=True)
        curvature = tl.load(tile + j * (n + 1)) + corner - 2 * tl.load(tile + i * n + j)
        curvature = tl.maximum(curvature, 1e-20).to(tl.float64)
        change = tl.sqrt(gain.to(tl.float64) / curvature)
        violation = change * curvature  # j's slope; the widest is sought only once that is small
        if violation <= tol:
            violation = tl.max(slopes).to(tl.float64)
        if (violation > tol) & (gain > 0):
            b_i, high_i = tl.load(b_at + i), tl.load(high_at + i)
            b_j, low_j = tl.load(b_at + j), tl.load(low_at + j)
            change = tl.minimum(change, tl.minimum(high_i - b_i, b_j - low_j))
            b_i = tl.where(change < high_i - b_i, b_i + change, high_i)
            b_j = tl.where(change < b_j - low_j, b_j - change, low_j)
            g -= change.to(working) * (row - tl.load(tile + j * n + k, inside, 0.0))
            up = tl.where(k == i, high_i - b_i, tl.load(high_at + j) - b_j)
            down = tl.where(k == i, b_i - tl.load(low_at + i), b_j - low_j)
            moved = (k == i) | (k == j)
            rises, falls = tl.where(moved, up > 0, rises), tl.where(moved, down > 0, falls)
            tl.debug_barrier()  # every thread has read b; one writes it; then all may read it
            tl.store(b_at + i, b_i)
            tl.store(b_at + j, b_j)
            tl.debug_barrier()
            taken += 1
            settled = groups * 0
    tl.debug_barrier()
    rest = tl.load(own + _G * total + k, inside, 0.0)
    tl.debug_barrier()  # in a small block, several threads hold the same variable
    tl.store(own + _G * total + k, rest + g.to(tl.float64), inside)
    tl.store(steps + tl.program_id(0), taken)
