"""The compiled step of an optimiser: compute the gradient, then apply an update rule.

The negative gradient is stored as exp(scale) x g, with the largest of the examples' terms near 1.
Each running average has a log scale of its own. So nothing underflows as the scores grow.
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
W, G, FIRST, SECOND = range(4)

_LOG2_E = math.log2(math.e)
_CERTAIN = 200.0  # log odds beyond which a probability is 1, and whose exp is far from overflow
_RANK = 1e-13  # singular values below this share of the largest are rounding


class Update(NamedTuple):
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
    weight_decay: float = 0.0
    by_class: bool = True  # whether the weights' rows are classes, whose gradients sum to zero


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
def _binary(s: np.ndarray, y: np.ndarray, rows: np.ndarray, loss: int) -> tuple[float, float]:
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
def _multiclass(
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
def derivatives(
    s: np.ndarray, y: np.ndarray, rows: np.ndarray, loss: int, k: int
) -> tuple[float, float]:
    """The negative derivatives c of the loss in the k scores of each of `rows`, so that g = c'X.

    They overwrite the scores `s`, which are padded to whole vectors. `y` holds signs, classes or
    targets. Returns the log scale of the summed loss's gradient, and the examples' total weight.
    """
    if loss == SQUARED:
        for i in range(len(rows)):
            s[i] = y[rows[i]] - s[i]
        return 0.0, 1.0
    return _binary(s, y, rows, loss) if k == 1 else _multiclass(s, y, rows, loss, k)


@helper
def _average(mean: np.ndarray, g: np.ndarray, scale: float, beta: float) -> tuple[float, float]:
    """mean <- beta mean + exp(scale) g. Returns the mean's log scale, and g's factor in it."""
    size = len(g)
    old = mean[size] + math.log(beta)
    mean[size] = top = old if old > scale else scale
    keep, add = math.exp(old - top), math.exp(scale - top)
    for j in range(size):
        mean[j] = keep * mean[j] + add * g[j]
    return top, add


@helper
def _apply_momentum(rule: Update, g: np.ndarray, mean: np.ndarray, scale: float) -> float:
    """Replace g by the momentum direction, and return the log scale of that."""
    scale, add = _average(mean, g, scale, rule.momentum)
    for j in range(len(g)):
        g[j] = add * g[j] + rule.momentum * mean[j] if rule.nesterov else mean[j]
    return scale


@helper
def _steepest(g: np.ndarray, p: float) -> float:
    """Replace g by argmax <g, d> over |d|_p = 1, and return that maximum, the dual norm of g."""
    top, first, total = 0.0, 0, 0.0
    for j in range(len(g)):
        if abs(g[j]) > top:
            top, first = abs(g[j]), j
    if top == 0:
        return 0.0
    for j in range(len(g)):
        if p == 1 or p == np.inf:
            size = 1.0 if g[j] != 0 and (p > 1 or j == first) else 0.0
        else:
            size = (abs(g[j]) / top) ** (1 / (p - 1))
        total += size * abs(g[j])
        g[j] = size if g[j] > 0 else -size
    shrink = (top / total) ** (1 / p)
    for j in range(len(g)):
        g[j] *= shrink
    return total * shrink


@helper
def _rotate(a: np.ndarray, i: int, j: int, count: int, cosine: float, sine: float) -> None:
    for m in range(count):
        u, v = np.uintp(i * count + m), np.uintp(j * count + m)
        a[u], a[v] = cosine * a[u] - sine * a[v], sine * a[u] + cosine * a[v]


@helper
def _orthogonalise(a: np.ndarray, R: np.ndarray, k: int, d: int, negligible: float) -> None:
    """Jacobi's method: a <- R a = SV', which also sets the rotation R = U'."""
    for i in range(k * k):
        R[i] = i % (k + 1) == 0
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
                    _rotate(R, i, j, k, cosine, cosine * tangent)
        if done:
            return


@helper
def _singular(rule: Update, g: np.ndarray, a: np.ndarray, R: np.ndarray, k: int) -> float:
    """As `_steepest`, on the singular values; or Newton-Schulz, which acts on each one alone."""
    d, values, dual = len(g) // k, R[k * k :], 0.0
    for j in range(d):  # make the rank of the classes' gradients k - 1 to the last digit
        mean = 0.0
        for c in range(k if k > 1 and rule.by_class else 0):
            mean += g[c * d + j] / k
        for c in range(k):
            a[c * d + j], g[c * d + j] = g[c * d + j] - mean, 0.0
    whole = math.sqrt(_dot(a, 0, a, 0, k * d))
    _orthogonalise(a, R, k, d, (0.01 * _RANK * whole) ** 2)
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
            _add(values[i] * R[i * k + c], a, i * d, g, c * d, d)
    return dual


@helper
def _adam(rule: Update, g: np.ndarray, state: np.ndarray, scale: float, t: float) -> float:
    """Replace g by Adam's direction divided by a scalar, and return the scalar."""
    first = _average(state[FIRST], g, scale, rule.momentum)[0]
    for j in range(len(g)):
        g[j] *= g[j]
    second = _average(state[SECOND], g, 2 * scale, rule.beta2)[0] / 2
    top = second if second > rule.log_eps else rule.log_eps
    spread = math.exp(second - top) * math.sqrt((1 - rule.beta2) / (1 - rule.beta2**t))
    eps = math.exp(rule.log_eps - top)
    for j in range(len(g)):
        below = spread * math.sqrt(state[SECOND, j]) + eps
        g[j] = state[FIRST, j] / below if below > 0 else 0.0
    return math.exp(first - top) * (1 - rule.momentum) / (1 - rule.momentum**t)


@helper
def _mirror(state: np.ndarray, factor: float, p: float) -> None:
    """Mirror descent: a step in the dual variables sign(w) |w|^(p - 1), which SECOND holds."""
    for j in range(state.shape[1] - 1):
        state[SECOND, j] += factor * state[G, j]
        state[W, j] = math.copysign(abs(state[SECOND, j]) ** (1 / (p - 1)), state[SECOND, j])


@helper
def _accelerate(g: np.ndarray, mean: np.ndarray, total: float, t: float) -> None:
    for j in range(len(g)):
        mean[j] = (t - 1) / t * (mean[j] + g[j] / total)
        g[j] = mean[j] + g[j] / total


@compiled
def update(
    rule: Update, state: np.ndarray, R: np.ndarray, k: int, scale: float, total: float, t: float
) -> None:
    """Make update number t, from 1. `R` is scratch for k (k + 1) numbers."""
    size = state.shape[1] - 1
    g, lr = state[G, :size], rule.lr / t**rule.decay if rule.decay else rule.lr
    if rule.momentum and rule.kind != ADAM:
        scale = _apply_momentum(rule, g, state[FIRST], scale)
    if rule.kind == GRADIENT or rule.kind == MIRROR:
        factor = math.exp(scale)
    elif rule.kind == ADAM:
        factor = _adam(rule, g, state, scale, t)
    elif rule.kind == NORMALIZED:
        factor = 1 / total
    elif rule.kind == ACCELERATED:
        factor = 1.0
        _accelerate(g, state[FIRST], total, t)
    else:
        if rule.kind == STEEPEST:
            dual = _steepest(g, rule.p)
        else:
            dual = _singular(rule, g, state[SECOND], R, k)
        factor = 1.0 if rule.normalized else dual * math.exp(scale)
    if rule.kind == MIRROR:
        _mirror(state, lr * factor, rule.p)
    else:
        kept = 1 - lr * rule.weight_decay
        for j in range(size):
            state[W, j] = kept * state[W, j] + lr * factor * g[j]


@compiled
def advance(
    rule: Update,
    state: np.ndarray,
    R: np.ndarray,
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
    w, g, d = state[W], state[G], (state.shape[1] - 1) // k
    mean = -math.log(batches.shape[1])
    for step in range(count):
        rows = batches[step if len(batches) > 1 else 0]
        for c in range(k):
            for i in range(len(rows)):
                s[i * k + c] = _dot(X, rows[i] * d, w, c * d, d)
        scale, total = derivatives(s, y, rows, loss, k)
        for j in range(k * d):
            g[j] = 0.0
        for c in range(k):
            for i in range(len(rows)):
                _add(s[i * k + c], X, rows[i] * d, g, c * d, d)
        update(rule, state, R, k, scale + mean, total, done + step + 1.0)
