"""One judge for every solver. It reads public attributes only, and shares no code with any.

Everything is recomputed in float64 with NumPy, over all training rows.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.metrics.pairwise import pairwise_kernels


class Verdict(NamedTuple):
    violation: float  # the largest over the class pairs
    gap: float  # likewise
    primal: float  # summed over them
    dual: float
    floor: int  # rows x support vectors, summed over them


def dense(A):
    return np.asarray(A.toarray() if sp.issparse(A) else A, dtype=np.float64)


def kernel_product(X, support, weights, kernel, **parameters):
    """K(X, X[support]) @ weights"""
    if kernel == "precomputed":
        return X[:, support] @ weights
    if not len(support):
        return np.zeros((X.shape[0], *weights.shape[1:]))
    if kernel == "linear":
        return X @ (X[support].T @ weights)
    if kernel == "rbf" and not sp.issparse(X):
        X = X - X.mean(axis=0)
    vectors, step = X[support], 2**21 // len(support) + 1
    return np.concatenate(
        [
            pairwise_kernels(X[i : i + step], vectors, kernel, filter_params=True, **parameters)
            @ weights
            for i in range(0, X.shape[0], step)
        ]
    )


def expansion(model, X, weights):
    """K(X, support vectors) @ weights, unless the model comes with these `scores`."""
    if hasattr(model, "scores"):
        return model.scores
    gamma = getattr(model, "gamma_", model.gamma)
    parameters = {"gamma": gamma, "degree": model.degree, "coef0": model.coef0}
    return kernel_product(X, np.asarray(model.support_), weights, model.kernel, **parameters)


def _violation(g, alpha, box, signs, groups):
    """LIBSVM's stopping measure. A solver that works in float32 stores its bounds rounded."""
    above, below = alpha > 0, alpha < box * (1 - 1e-6)
    rises, falls = np.where(signs > 0, below, above), np.where(signs > 0, above, below)
    return max(
        0.0, *(g[rises & s].max(initial=-np.inf) - g[falls & s].min(initial=np.inf) for s in groups)
    )


def _combined(verdicts):
    violations, gaps, *sums = zip(*verdicts, strict=True)
    return Verdict(max(violations), max(gaps), *map(sum, sums))


def judge_classifier(model, X, y, weights=None):
    """A nu-SVC is judged as the C-SVC whose C its coefficients imply."""
    labels, classes = np.searchsorted(model.classes_, y), len(model.classes_)
    weights = np.ones(len(y)) if weights is None else weights
    support, sign = np.asarray(model.support_), -1 if classes == 2 else 1
    coef, pairs = sign * dense(model.dual_coef_), list(combinations(range(classes), 2))
    by_pair = np.zeros((len(support), len(pairs)))
    for p, (a, c) in enumerate(pairs):
        by_pair[:, p] = coef[c - 1] * (labels[support] == a) + coef[a] * (labels[support] == c)
    scores, verdicts = expansion(model, X, by_pair), []
    for p, (a, c) in enumerate(pairs):
        rows, b = (labels == a) | (labels == c), np.zeros(len(y))
        b[support] = by_pair[:, p]
        b, f, signs = b[rows], scores[rows, p], np.where(labels[rows] == a, 1.0, -1.0)
        if hasattr(model, "nu"):
            C, groups = abs(b).sum() / (model.nu * weights[rows].sum()), [signs > 0, signs < 0]
        else:
            C, groups = (
                np.broadcast_to(model.C if hasattr(model, "C") else model.C_, len(pairs))[p],
                [signs != 0],
            )
        box = C * weights[rows]
        hinge = np.maximum(0, 1 - signs * (f + sign * model.intercept_[p]))
        primal = b @ f / 2 + (box @ hinge if np.inf > C else 0)
        dual = abs(b).sum() - b @ f / 2
        violation = _violation(signs - f, abs(b), box, signs, groups)
        gap = primal - dual
        dual = -b @ f / 2 / C**2 if hasattr(model, "nu") else dual  # comparable across solvers
        verdicts.append((violation, gap, primal, dual, len(b) * np.count_nonzero(b)))
    return _combined(verdicts)


def _expanded(model, X):
    b, coef = np.zeros(X.shape[0]), dense(model.dual_coef_).ravel()
    b[np.asarray(model.support_)] = coef
    return b, expansion(model, X, coef)


def judge_regressor(model, X, y, weights=None):
    b, f = _expanded(model, X)
    box = model.C * (np.ones(len(y)) if weights is None else weights)
    errors = abs(y - f - np.ravel(model.intercept_)[0])
    signs, alpha = np.repeat([1.0, -1.0], len(y)), np.maximum(np.r_[b, -b], 0)
    epsilon, groups = getattr(model, "epsilon", None), [signs != 0]
    if epsilon is None:  # nu-SVR: the tube is the best for these coefficients
        order = np.argsort(-errors)
        inside = np.searchsorted(box[order].cumsum(), model.nu * box.sum())
        epsilon = errors[order[inside]] if inside < len(y) else 0.0
        groups = [signs > 0, signs < 0]
        primal, dual = model.nu * box.sum() * epsilon, 0.0
    else:
        primal, dual = 0.0, -epsilon * abs(b).sum()
    primal += b @ f / 2 + box @ np.maximum(0, errors - epsilon)
    dual += y @ b - b @ f / 2
    g = np.tile(y - f, 2) - signs * epsilon
    violation = _violation(g, alpha, np.tile(box, 2), signs, groups)
    return Verdict(violation, primal - dual, primal, dual, len(y) * np.count_nonzero(b))


def judge_one_class(model, X, y=None, weights=None):
    b, f = _expanded(model, X)
    box, rho = np.ones(len(b)) if weights is None else weights, -model.intercept_[0]
    primal = b @ f / 2 - rho * model.nu * box.sum() + box @ np.maximum(0, rho - f)
    violation = _violation(-f, b, box, np.ones(len(b)), [np.ones(len(b), bool)])
    return Verdict(violation, primal + b @ f / 2, primal, -b @ f / 2, len(b) * np.count_nonzero(b))


def judge(model, X, y=None, weights=None):
    """`weights` is each row's class weight times its sample weight."""
    X = X.astype(np.float64)
    if hasattr(model, "classes_"):
        return judge_classifier(model, X, y, weights)
    return (judge_regressor if hasattr(model, "C") else judge_one_class)(model, X, y, weights)


def linear_objective(model, X, y, weights=1.0):
    """LIBLINEAR's primal objective, summed over the one-vs-rest problems."""
    coef, intercept = np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)
    scores, w = X @ coef.T + intercept, np.r_[coef.ravel(), intercept / model.intercept_scaling]
    if not hasattr(model, "classes_"):
        losses = np.maximum(0, abs(y[:, None] - scores) - model.epsilon)
    else:
        own = y[:, None] == model.classes_
        if model.multi_class == "crammer_singer":
            if len(coef) == 1:
                scores, w = np.c_[-scores, scores] / 2, w / np.sqrt(2)
            return w @ w / 2 + model.C * np.sum(
                weights * ((scores + ~own).max(axis=1) - scores[own])
            )
        losses = np.maximum(0, 1 - np.where(own[:, -len(coef) :], scores, -scores))
    penalty = abs(w).sum() if getattr(model, "penalty", "l2") == "l1" else w @ w / 2
    power = 2 if model.loss.startswith("squared") else 1
    return penalty + model.C * np.sum(weights * (losses**power).sum(axis=1))
