"""Probabilities from pairwise decision values: Platt's sigmoids, then pairwise coupling."""

import numpy as np

_COUPLED_ENTRIES = 1 << 20  # of the systems that are solved at a time
_EDGE = 1e-7  # pairwise probabilities stay this far from 0 and 1, as in LIBSVM


def _sigmoid(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(z, 700)))


def fit_sigmoids(
    pairs: np.ndarray, decisions: np.ndarray, positive: np.ndarray, weights: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, A and B such that P(positive) = 1 / (1 + exp(A x decision + B)).

    All pairs take damped Newton steps together. The targets are drawn in from 0 and 1 by one
    imagined row of each class (Platt, 1999), which keeps A finite on separable data.
    """

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(pairs, values, count)

    def loss(slope: np.ndarray, offset: np.ndarray) -> np.ndarray:
        z = slope[pairs] * x + offset[pairs]
        return total(weights * (np.logaddexp(0, z) - (1 - targets) * z))

    ups, downs = total(positive), total(~positive)
    targets = np.where(positive, ((ups + 1) / (ups + 2))[pairs], (1 / (downs + 2))[pairs])
    mass = np.maximum(total(weights), 1e-300)
    weights = weights / mass[pairs]
    spread = np.sqrt(total(weights * decisions**2)) + 1e-300
    x = decisions / spread[pairs]
    slope, offset = np.zeros(count), np.log((downs + 1) / (ups + 1))
    now = loss(slope, offset)
    for _ in range(100):
        p = _sigmoid(slope[pairs] * x + offset[pairs])
        residual, curvature = weights * (targets - p), weights * p * (1 - p)
        g1, g0 = total(residual * x), total(residual)
        h2, h1, h0 = total(curvature * x * x) + 1e-9, total(curvature * x), total(curvature) + 1e-9
        if max(abs(g1).max(), abs(g0).max()) < 1e-7:
            break
        step = np.array([h1 * g0 - h0 * g1, h1 * g1 - h2 * g0]) / (h2 * h0 - h1 * h1)
        for _ in range(30):
            after = loss(slope + step[0], offset + step[1])
            worse = after > now + 1e-12
            if not worse.any():
                break
            step[:, worse] /= 2
        slope, offset, now = slope + step[0], offset + step[1], after
    return slope / spread, offset


def couple(decisions: np.ndarray, A: np.ndarray, B: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Class probabilities p that best fit p[a] r[b, a] = p[b] r[a, b] (Wu, Lin and Weng, 2004).

    r[a, b] is the sigmoid's probability of a within the pair. Classes not `present` get zero.
    """
    if len(decisions) > (step := _COUPLED_ENTRIES // len(present) ** 2 + 1):
        pieces = (decisions[first : first + step] for first in range(0, len(decisions), step))
        return np.concatenate([couple(piece, A, B, present) for piece in pieces])
    pairwise = np.clip(_sigmoid(A * decisions + B), _EDGE, 1 - _EDGE)
    if len(present) == 2 and present.all():
        return np.hstack([pairwise, 1 - pairwise])
    r = np.zeros((len(decisions), len(present), len(present)))
    lower, higher = np.triu_indices(len(present), 1)
    r[:, lower, higher], r[:, higher, lower] = pairwise, 1 - pairwise
    r = r[:, present][:, :, present]
    # The minimiser of p'Qp with sum(p) = 1 is parallel to the solution of (Q + 11')p = 1.
    Q = 1 - r * r.transpose(0, 2, 1)
    np.einsum("nii->ni", Q)[...] += np.einsum("nji,nji->ni", r, r)
    p = np.maximum(np.linalg.solve(Q, np.ones((*Q.shape[:2], 1)))[..., 0], 0)
    probabilities = np.zeros((len(decisions), len(present)))
    probabilities[:, present] = p / p.sum(axis=1, keepdims=True)
    return probabilities
