# mypy: disable-error-code="no-untyped-def"
"""The Triton kernels that select each problem's block and improve it.

A problem has a job in each of two tables. In `updates`, its rows are its variables and its columns
are those that have just moved; in `squares`, both are its block. A height of zero ends its work.
The `state` is that of `solvers.problem`, for `total` variables.
"""

import triton
import triton.language as tl

from widemargin.cuda.programs import HEIGHT, JOB_FIELDS, WIDTH, read_job
from widemargin.solvers import problem
from widemargin.solvers.smo import OVERSHOOT

# The columns of a float64 table of progress, which has a row for each problem.
VIOLATION, STEPS, VALUES, ROUNDS_LEFT = (tl.constexpr(column) for column in range(4))
PROGRESS_FIELDS = tl.constexpr(4)

PICKS = tl.constexpr(16)  # variables of a block that come from each bucket
_FRESH = tl.constexpr(8)  # of those, the worst violators
_RUN = tl.constexpr(4)  # neighbours that share a bucket, as they share a sector of memory
_LANES = tl.constexpr(512)  # of a bucket's variables, that are read at a time
_BURST = tl.constexpr(8)  # SMO steps between measures of the violation
_FAR = tl.constexpr(2.0**100)  # the same number in float32 and float64
_FREE_FIRST = tl.constexpr(1 << 30)  # more than any round's number

_B, _G = tl.constexpr(problem.B), tl.constexpr(problem.G)
_LOW, _HIGH = tl.constexpr(problem.LOW), tl.constexpr(problem.HIGH)
_GROUP, _OVERSHOOT = tl.constexpr(problem.GROUP), tl.constexpr(OVERSHOOT)


@triton.jit
def _variables(state, total, which, inside):
    """b, g, low, high and the group. Those not `inside` can neither rise nor fall."""
    at, total = state + which, total.to(tl.int64)
    return (
        tl.load(at + _B * total, inside, 0.0),
        tl.load(at + _G * total, inside, 0.0),
        tl.load(at + _LOW * total, inside, 0.0),
        tl.load(at + _HIGH * total, inside, 0.0),
        tl.load(at + _GROUP * total, inside, 0.0).to(tl.int32),
    )


@triton.jit
def _candidates(state, total, entered, first, n, kind, groups):
    """In each lane of this program's bucket, the best score of a `kind`, and whose it is.

    The kinds are each group's risers and fallers; and last, any variable, but above all the free
    ones that entered a block most lately.
    """
    lane, buckets = tl.arange(0, _LANES), tl.num_programs(0)
    places = (lane // _RUN * buckets + tl.program_id(0)) * _RUN + lane % _RUN
    best, whose = tl.full((_LANES,), -_FAR, tl.float64), tl.full((_LANES,), -1, tl.int64)
    for start in range(0, n, buckets * _LANES):
        which, inside = first + start + places, start + places < n
        b, g, low, high, group = _variables(state, total, which, inside)
        if kind < 2 * groups:
            eligible = (group == kind // 2) & tl.where(kind % 2 == 0, b < high, b > low)
            score = tl.where(kind % 2 == 0, g, -g)
        else:
            eligible, free = inside, ((b < high) & (b > low)).to(tl.int32)
            score = (tl.load(entered + which, inside, 0) + free * _FREE_FIRST).to(tl.float64)
        better = eligible & (score > best)
        best, whose = tl.where(better, score, best), tl.where(better, which, whose)
    return best, whose


@triton.jit(do_not_specialize=["total", "groups", "number"])
def select(updates, state, total, groups, rows, entered, number, chosen, block_rows):
    """Choose the blocks of round `number`, with -1 in empty places. The grid is (buckets, jobs).

    Variables are dealt into buckets, and each bucket gives its own best. That needs no sorting,
    and the most violating pair is always among them.
    """
    first, n, out, _ = read_job(updates, tl.program_id(1))
    if n > 0:
        slots = tl.arange(0, PICKS)
        places = tl.program_id(0) * PICKS + slots
        if n <= tl.num_programs(0) * PICKS:
            picked = tl.where(places < n, first + places, -1)
        else:
            picked = tl.full((PICKS,), -1, tl.int64)
            share = tl.where(groups == 1, _FRESH // 2, _FRESH // 4)
            for kind in range(2 * groups + 1):
                scores, whose = _candidates(state, total, entered, first, n, kind, groups)
                known = tl.max((whose[:, None] == picked[None, :]).to(tl.int32), 1) > 0
                scores = tl.where(known, -_FAR, scores)
                last = tl.where(kind < 2 * groups, (kind + 1) * share, PICKS)
                for slot in range(kind * share, last):
                    best = tl.max(scores)
                    variable = tl.max(tl.where((scores == best) & (scores > -_FAR), whose, -1))
                    scores = tl.where(whose == variable, -_FAR, scores)
                    picked = tl.where(slots == slot, variable, picked)
            tl.store(entered + picked, number, (slots < _FRESH) & (picked >= 0))
        tl.store(chosen + out + places, picked)
        tl.store(block_rows + out + places, tl.load(rows + tl.maximum(picked, first)))


@triton.jit
def _largest(values, BLOCK: tl.constexpr):
    """Nearly the largest of some float32 values, rounded down, and its place; or at most zero.

    Positive numbers compare as their bits do, so with the place in the last bits, one reduction
    of integers finds both.
    """
    key = tl.max(values.to(tl.int32, bitcast=True) & -BLOCK | tl.arange(0, BLOCK))
    return (key & -BLOCK).to(tl.float32, bitcast=True), key & (BLOCK - 1)


@triton.jit
def _freedom(b, low, high, group):
    """Two bits for each group, which say whether a variable of it can rise, and can fall."""
    return ((b < high).to(tl.int32) + 2 * (b > low).to(tl.int32)) << 2 * group


@triton.jit
def _ways(freedom, group):
    """Masks of the group's variables that can rise, and that can fall."""
    return (freedom & (1 << 2 * group)) != 0, (freedom & (2 << 2 * group)) != 0


@triton.jit
def _extremes(g, freedom, group):
    """The group's largest g that can rise, and its violation."""
    rises, falls = _ways(freedom, group)
    top = tl.max(tl.where(rises, g, -_FAR))
    return top, top - tl.min(tl.where(falls, g, _FAR))


@triton.jit
def _step(tile, own, g, diagonal, freedom, group, BLOCK: tl.constexpr):
    """One step of `solvers.smo`, if a variable of the group with a positive g can make one.

    g and `freedom` stay in registers. b and its bounds are in `own`, in float64, where only
    the two that move are read.
    """
    k = tl.arange(0, BLOCK)
    rises, falls = _ways(freedom, group)
    top, i = _largest(tl.where(rises, g, 0.0), BLOCK)
    row, corner = tl.load(tile + i * BLOCK + k), tl.load(tile + i * (BLOCK + 1))
    b_i, low_i, high_i = tl.load(own + i), tl.load(own + BLOCK + i), tl.load(own + 2 * BLOCK + i)
    scales = tl.rsqrt(tl.maximum(diagonal + corner - 2 * row, 1e-20))
    gain, j = _largest(tl.where(falls, top - g, 0.0) * scales, BLOCK)
    other = tl.load(tile + j * BLOCK + k)
    both, cross = tl.load(tile + j * (BLOCK + 1)) + corner, 2 * tl.load(tile + i * BLOCK + j)
    b_j, low_j, high_j = tl.load(own + j), tl.load(own + BLOCK + j), tl.load(own + 2 * BLOCK + j)
    # All threads read b before one writes it. With the branch, the barrier also keeps the loads
    # together: the assembler would otherwise wait for them in turn.
    tl.debug_barrier()
    moves = (top > 0) & (gain > 0)
    if moves:
        similarity = tl.minimum(tl.maximum(cross / tl.maximum(both, 1e-20), 0.0), 1.0)
        gain *= 1 + similarity * _OVERSHOOT
        change = (gain * tl.rsqrt(tl.maximum(both - cross, 1e-20))).to(tl.float64)
        change = tl.minimum(change, tl.minimum(high_i - b_i, b_j - low_j))
        g -= change.to(tl.float32) * (row - other)
        b_i = tl.where(change < high_i - b_i, b_i + change, high_i)
        b_j = tl.where(change < b_j - low_j, b_j - change, low_j)
        freedom = tl.where(k == i, _freedom(b_i, low_i, high_i, group), freedom)
        freedom = tl.where(k == j, _freedom(b_j, low_j, high_j, group), freedom)
        tl.store(own + i, b_i)
        tl.store(own + j, b_j)
        tl.debug_barrier()
    return g, freedom, moves


@triton.jit(do_not_specialize=["total", "groups"])
def smo(
    updates, squares, progress, state, total, groups, chosen, block_rows, tiles, scratch,
    moved_rows, changes, enough, reduction, aim, max_steps, BLOCK: tl.constexpr,
):  # fmt: skip
    """Improve each block on its tile, with one program a problem, and list what moved.

    A problem ends once its violation is `enough`. Until then, a block's is cut to `reduction`
    times what it was, or to `aim` if the block is the whole problem. g is left to the update.
    """
    job, k = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    _, n, out, _ = read_job(updates, job)
    if n > 0:
        tile, own = tiles + job * BLOCK * BLOCK, scratch + 3 * BLOCK * job
        record, which = progress + PROGRESS_FIELDS * job, tl.load(chosen + job * BLOCK + k)
        start, exact, low, high, group = _variables(state, total, which, which >= 0)
        tl.store(own + k, start)
        tl.store(own + BLOCK + k, low)
        tl.store(own + 2 * BLOCK + k, high)
        freedom = _freedom(start, low, high, group)
        top0, violation0 = _extremes(exact, freedom, 0)
        top1, violation1 = _extremes(exact, freedom, 1)
        violation = tl.maximum(violation0, violation1)
        # Only differences within a group matter, and they keep more digits near the violators.
        g = (exact - tl.where(group != 0, top1, top0)).to(tl.float32)
        diagonal = tl.load(tile + k * (BLOCK + 1))

        steps, rounds_left = tl.load(record + STEPS), tl.load(record + ROUNDS_LEFT)
        values, goes_on = tl.load(record + VALUES), (violation > enough) & (rounds_left > 0)
        limit = tl.where(goes_on, tl.minimum(max_steps - steps, 2 * BLOCK), 0).to(tl.int32)
        tol = tl.where(n <= BLOCK, aim, tl.maximum(aim / 2, reduction * violation)).to(tl.float32)
        taken, turn, settled = limit * 0, limit * 0, limit * 0
        tl.debug_barrier()
        while (settled < groups) & (taken < limit):
            turn = groups - 1 - turn
            top, spread = _extremes(g, freedom, turn)
            before, last = taken, tl.minimum(taken + _BURST, limit)
            moves = spread > tol
            # The violators' g come to lie between one and two times the spread.
            g -= tl.where(group == turn, tl.where(moves, top - 2 * spread, 0.0), 0.0)
            while moves & (taken < last):
                g, freedom, moves = _step(tile, own, g, diagonal, freedom, turn, BLOCK)
                taken += moves.to(tl.int32)
            settled = tl.where(taken > before, 0, settled + 1)

        b = tl.load(own + k)
        moved = b != start
        places, count = out + tl.cumsum(moved.to(tl.int32)) - 1, tl.sum(moved.to(tl.int32))
        tl.store(state + _B * total.to(tl.int64) + which, b, moved)
        tl.store(moved_rows + places, tl.load(block_rows + out + k), moved)
        tl.store(changes + places, b - start, moved)
        tl.store(updates + JOB_FIELDS * job + WIDTH, count)
        tl.store(record + VIOLATION, violation)
        tl.store(record + STEPS, steps + taken)
        tl.store(record + VALUES, values + (n * count + BLOCK * BLOCK))
        tl.store(record + ROUNDS_LEFT, tl.where(count > 0, rounds_left - 1, -1.0))
        if count == 0:
            tl.store(updates + JOB_FIELDS * job + HEIGHT, 0)
            tl.store(squares + JOB_FIELDS * job + HEIGHT, 0)
