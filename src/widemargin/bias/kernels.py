"""The compiled step: weigh the examples, then apply an update rule.

The negative gradient is kept as exp(scale) x pull, with the weightiest example's weight near 1,
and each running average has a log scale of its own. So nothing underflows as the scores grow.
This is one file because Numba's cache would miss an edit to a callee in another.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime.jit import compiled, helper, reduction
from widemargin.runtime.simd import exp2, lanes, load, store

LOGISTIC, EXPONENTIAL, SQUARED = range(3)
GRADIENT, STEEPEST, SINGULAR, ADAM, MIRROR, NORMALIZED, ACCELERATED = range(7)
# The rows of a *state*. The last entry of FIRST and of SECOND is that row's log scale.
W, PULL, FIRST, SECOND = range(4)

_LOG2_E = math.log2(math.e)
_CERTAIN = 200.0  # log odds beyond which a probability is 1, and whose exp is far from overflow
_RANK = 1e-13  # singular values below this share of the largest are rounding


class Rule(NamedTuple):
    """An optimiser's settings. Each kind reads those that it needs."""

    kind: int
    lr: float
    decay: float
    momentum: float = 0.0
    nesterov: bool = False
    p: float = 2.0
    normalized: bool = False
    rounds: int = 0  # of Newton-Schulz; 0 is the exact polar factor
    beta2: float = 0.0
    log_eps: float = -math.inf


@reduction
def _dot(a: np.ndarray, i: int, b: np.ndarray, j: int, count: int) -> float:
    total = 0.0
    for m in range(count):
        total += a[np.uintp(i + m)] * b[np.uintp(j + m)]
    return total


@helper
def _add(factor: float, a: np.ndarray, i: int, b: np.ndarray, j: int, count: int) -> None:
    for m in range(count):
        b[np.uintp(j + m)] += factor * a[np.uintp(i + m)]


@helper
def _exp(values: np.ndarray, count: int) -> None:
    for start in range(0, count, lanes(values)):
        store(values, start, exp2(load(values, start) * _LOG2_E))


@helper
def _weigh_two(s: np.ndarray, y: np.ndarray, rows: np.ndarray, loss: int) -> tuple[float, float]:
    n, top, total = len(rows), -np.inf, 0.0
    for i in range(n):
        s[i] *= -y[np.uintp(rows[i])]
        top = s[i] if s[i] > top else top
    scale = 0.0 if loss == LOGISTIC and top > 0 else top
    for i in range(n):
        s[i] = s[i] - scale if s[i] - scale < _CERTAIN else _CERTAIN
    _exp(s, n)
    unit = math.exp(scale) if loss == LOGISTIC else 0.0
    for i in range(n):
        weight = s[i] / (1 + unit * s[i])
        s[i], total = weight * y[np.uintp(rows[i])], total + weight
    return scale, total


@helper
def _weigh_many(
    s: np.ndarray, y: np.ndarray, rows: np.ndarray, loss: int, k: int
) -> tuple[float, float]:
    n, top, total = len(rows), -np.inf, 0.0
    for i in range(n):
        own = i * k + int(y[rows[i]])
        score, s[own] = s[own], -np.inf
        for c in range(i * k, i * k + k):
            s[c] -= score
            top = s[c] if s[c] > top else top
    scale = 0.0 if loss == LOGISTIC and top > 0 else top
    for i in range(n):
        shift = scale
        for c in range(i * k, i * k + k):
            shift = s[c] if s[c] > shift else shift
        for c in range(i * k, i * k + k):
            s[c] -= shift
        s[i * k + int(y[rows[i]])] = scale - shift
    _exp(s, n * k)
    unit = math.exp(scale) if loss == LOGISTIC else 0.0
    for i in range(n):
        own = i * k + int(y[rows[i]])
        right, s[own], wrong = s[own], 0.0, 0.0
        for c in range(i * k, i * k + k):
            wrong += s[c]  # 1 - softmax would round to zero
        share = 1 / (right + unit * wrong)
        for c in range(i * k, i * k + k):
            s[c] *= -share
        s[own], total = wrong * share, total + wrong * share
    return scale, total


@compiled
def weigh(s: np.ndarray, y: np.ndarray, rows: np.ndarray, loss: int, k: int) -> tuple[float, float]:
    """Replace the k scores of each of `rows` by c, such that pull = c'X.

    `s` is padded to whole vectors. `y` holds signs, classes or targets. Returns the log scale
    for the summed loss, and the examples' total weight on that scale.
    """
    if loss == SQUARED:
        for i in range(len(rows)):
            s[i] = y[rows[i]] - s[i]
        return 0.0, 1.0
    return _weigh_two(s, y, rows, loss) if k == 1 else _weigh_many(s, y, rows, loss, k)


@helper
def _average(mean: np.ndarray, pull: np.ndarray, scale: float, beta: float) -> tuple[float, float]:
    """mean <- beta mean + exp(scale) pull. Returns the mean's scale, and the pull's factor."""
    size = len(pull)
    old = mean[size] + math.log(beta)
    mean[size] = top = old if old > scale else scale
    keep, add = math.exp(old - top), math.exp(scale - top)
    for j in range(size):
        mean[j] = keep * mean[j] + add * pull[j]
    return top, add


@helper
def _coast(rule: Rule, pull: np.ndarray, mean: np.ndarray, scale: float) -> float:
    """Replace the pull by its momentum, and return the scale of that."""
    scale, add = _average(mean, pull, scale, rule.momentum)
    for j in range(len(pull)):
        pull[j] = add * pull[j] + rule.momentum * mean[j] if rule.nesterov else mean[j]
    return scale


@helper
def _steepest(pull: np.ndarray, p: float) -> float:
    """Replace the pull by the unit vector in lp that follows it best; return its dual norm."""
    top, first, total = 0.0, 0, 0.0
    for j in range(len(pull)):
        if abs(pull[j]) > top:
            top, first = abs(pull[j]), j
    if top == 0:
        return 0.0
    for j in range(len(pull)):
        if p == 1 or p == np.inf:
            size = 1.0 if pull[j] != 0 and (p > 1 or j == first) else 0.0
        else:
            size = (abs(pull[j]) / top) ** (1 / (p - 1))
        total += size * abs(pull[j])
        pull[j] = size if pull[j] > 0 else -size
    shrink = (top / total) ** (1 / p)
    for j in range(len(pull)):
        pull[j] *= shrink
    return total * shrink


@helper
def _rotate(a: np.ndarray, i: int, j: int, count: int, cosine: float, sine: float) -> None:
    for m in range(count):
        u, v = np.uintp(i * count + m), np.uintp(j * count + m)
        a[u], a[v] = cosine * a[u] - sine * a[v], sine * a[u] + cosine * a[v]


@helper
def _orthogonalise(a: np.ndarray, turns: np.ndarray, k: int, d: int, negligible: float) -> None:
    """Jacobi's method: a <- R a = SV', with the rotation R = U' left in `turns`."""
    for i in range(k * k):
        turns[i] = i % (k + 1) == 0
    for _ in range(60):
        done = True
        for i in range(k):
            for j in range(i):
                ii, jj = _dot(a, i * d, a, i * d, d), _dot(a, j * d, a, j * d, d)
                ij = _dot(a, i * d, a, j * d, d)
                if ii > negligible and jj > negligible and ij * ij > 1e-29 * ii * jj:
                    half = (jj - ii) / (2 * ij)
                    tangent = math.copysign(1, half) / (abs(half) + math.sqrt(1 + half * half))
                    cosine, done = 1 / math.sqrt(1 + tangent * tangent), False
                    _rotate(a, i, j, d, cosine, cosine * tangent)
                    _rotate(turns, i, j, k, cosine, cosine * tangent)
        if done:
            return


@helper
def _singular(rule: Rule, pull: np.ndarray, a: np.ndarray, turns: np.ndarray, k: int) -> float:
    """As `_steepest`, on the singular values; or Newton-Schulz, which acts on each one alone."""
    d, values, dual = len(pull) // k, turns[k * k :], 0.0
    for j in range(d):  # the classes' pulls sum to zero, so make the rank k - 1 to the last digit
        mean = 0.0
        for c in range(k if k > 1 else 0):
            mean += pull[c * d + j] / k
        for c in range(k):
            a[c * d + j], pull[c * d + j] = pull[c * d + j] - mean, 0.0
    whole = math.sqrt(_dot(a, 0, a, 0, k * d))
    _orthogonalise(a, turns, k, d, (0.01 * _RANK * whole) ** 2)
    for i in range(k):
        value = math.sqrt(_dot(a, i * d, a, i * d, d))
        values[i] = value if value > _RANK * whole else 0.0
        for j in range(d):
            a[i * d + j] *= 1 / value if values[i] else 0.0
        for done in range(rule.rounds if values[i] else 0):
            x = values[i] if done else values[i] / whole
            values[i] = x * (3.4445 + x * x * (-4.7750 + 2.0315 * x * x))
    if not rule.rounds:
        dual = _steepest(values, rule.p)
    for i in range(k):
        for c in range(k):
            _add(values[i] * turns[i * k + c], a, i * d, pull, c * d, d)
    return dual


@helper
def _adam(rule: Rule, pull: np.ndarray, state: np.ndarray, scale: float, t: float) -> float:
    """Replace the pull by Adam's direction, and return the factor that it lacks."""
    first = _average(state[FIRST], pull, scale, rule.momentum)[0]
    for j in range(len(pull)):
        pull[j] *= pull[j]
    second = _average(state[SECOND], pull, 2 * scale, rule.beta2)[0] / 2
    top = second if second > rule.log_eps else rule.log_eps
    spread = math.exp(second - top) * math.sqrt((1 - rule.beta2) / (1 - rule.beta2**t))
    eps = math.exp(rule.log_eps - top)
    for j in range(len(pull)):
        below = spread * math.sqrt(state[SECOND, j]) + eps
        pull[j] = state[FIRST, j] / below if below > 0 else 0.0
    return math.exp(first - top) * (1 - rule.momentum) / (1 - rule.momentum**t)


@helper
def _mirror(state: np.ndarray, factor: float, p: float) -> None:
    """Step in the mirror image of the weights, sign(w) |w|^(p - 1), which SECOND holds."""
    for j in range(state.shape[1] - 1):
        state[SECOND, j] += factor * state[PULL, j]
        state[W, j] = math.copysign(abs(state[SECOND, j]) ** (1 / (p - 1)), state[SECOND, j])


@helper
def _accelerate(pull: np.ndarray, mean: np.ndarray, total: float, t: float) -> None:
    for j in range(len(pull)):
        mean[j] = (t - 1) / t * (mean[j] + pull[j] / total)
        pull[j] = mean[j] + pull[j] / total


@compiled
def update(
    rule: Rule, state: np.ndarray, turns: np.ndarray, k: int, scale: float, total: float, t: float
) -> None:
    """Make update number t, from 1. `turns` is scratch for k (k + 1) numbers."""
    size = state.shape[1] - 1
    pull, lr = state[PULL, :size], rule.lr / t**rule.decay if rule.decay else rule.lr
    if rule.momentum and rule.kind != ADAM:
        scale = _coast(rule, pull, state[FIRST], scale)
    if rule.kind == GRADIENT or rule.kind == MIRROR:
        factor = math.exp(scale)
    elif rule.kind == ADAM:
        factor = _adam(rule, pull, state, scale, t)
    elif rule.kind == NORMALIZED:
        factor = 1 / total
    elif rule.kind == ACCELERATED:
        factor = 1.0
        _accelerate(pull, state[FIRST], total, t)
    else:
        if rule.kind == STEEPEST:
            dual = _steepest(pull, rule.p)
        else:
            dual = _singular(rule, pull, state[SECOND], turns, k)
        factor = 1.0 if rule.normalized else dual * math.exp(scale)
    if rule.kind == MIRROR:
        _mirror(state, lr * factor, rule.p)
    else:
        for j in range(size):
            state[W, j] += lr * factor * pull[j]


@compiled
def advance(
    rule: Rule,
    state: np.ndarray,
    turns: np.ndarray,
    k: int,
    X: np.ndarray,
    y: np.ndarray,
    loss: int,
    batches: np.ndarray,
    s: np.ndarray,
    done: int,
    count: int,
) -> None:
    """`count` updates, after `done`. X is flat; `batches` has a row for each, or one for all."""
    w, pull, d = state[W], state[PULL], (state.shape[1] - 1) // k
    mean = -math.log(batches.shape[1])
    for step in range(count):
        rows = batches[step if len(batches) > 1 else 0]
        for c in range(k):
            for i in range(len(rows)):
                s[i * k + c] = _dot(X, rows[i] * d, w, c * d, d)
        scale, total = weigh(s, y, rows, loss, k)
        for j in range(k * d):
            pull[j] = 0.0
        for c in range(k):
            for i in range(len(rows)):
                _add(s[i * k + c], X, rows[i] * d, pull, c * d, d)
        update(rule, state, turns, k, scale + mean, total, done + step + 1.0)
