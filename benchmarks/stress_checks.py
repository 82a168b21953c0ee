"""What the stress suite asks of each ending. Every check returns a fault in words, or None.

Kernel models are judged from their public attributes, in extended precision where the rows are
few. A linear estimator's objective must be within its tolerance of that of every rival:
scikit-learn's, and our own at a far smaller tolerance.
"""

import re
import tempfile
import warnings
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import widemargin
from benchmarks import evaluator
from benchmarks.definitions import BEYOND_LIBSVM, kernel_matrix
from widemargin.svm.inputs import resolve_gamma

FEW_ROWS = 1000
_EXPORTED_ROWS = 30


def _kernel(model, A, B, gamma):
    A, B = A.astype(np.longdouble), B.astype(np.longdouble)
    if model.kernel in ("rbf", *BEYOND_LIBSVM):
        return kernel_matrix(model.kernel, A, B, gamma, np.longdouble)
    if model.kernel == "linear":
        return A @ B.T
    inner = gamma * (A @ B.T) + model.coef0
    return inner**model.degree if model.kernel == "poly" else np.tanh(inner)


def _gamma(model, X):
    return resolve_gamma(model.gamma, X, model.kernel)


def decisions(model, X):
    """A column for each class pair, or for the one output."""
    if hasattr(model, "decision_function_shape"):
        model.decision_function_shape = "ovo"
    return getattr(model, "decision_function", model.predict)(X).reshape(X.shape[0], -1)


def _pair_coefficients(model):
    """By support vector and output, with the signs of `decisions`."""
    coef, counts = evaluator.dense(model.dual_coef_), model.n_support_
    if len(counts) <= 2:
        return coef.T
    own, pairs = np.arange(len(counts)).repeat(counts), combinations(range(len(counts)), 2)
    return np.column_stack([coef[c - 1] * (own == a) + coef[a] * (own == c) for a, c in pairs])


def kernel_fault(model, X, y, weights):
    """The certificate must be true of the coefficients, and they must be what predicts."""
    view, B, tol = SimpleNamespace(**vars(model)), _pair_coefficients(model), model.tol
    apart, centre = 0.0, 0.0
    if model.kernel == "linear":
        w = evaluator.dense(model.coef_).T
        plain = X @ (evaluator.dense(model.support_vectors_).T @ B) + model.intercept_
        if len(model.n_support_) <= 2 and not abs(plain - decisions(model, X)).max() <= tol:
            return "dual_coef_ @ support_vectors_ gives other answers"
        if not isinstance(model, widemargin.OneClassSVM):
            centre = np.median(X, axis=0).astype(np.longdouble)
        centred = X.astype(np.longdouble) - centre
        view.intercept_ = model.intercept_ + (centre * w.T).sum(axis=1)
        scores, apart = centred @ w, ((centred[model.support_].T @ B - w) ** 2).sum()
    elif len(y) <= FEW_ROWS:
        scores = _kernel(model, X, X[model.support_], model.gamma_) @ B
    else:
        scores = evaluator.expansion(model, X, B)
    if not np.allclose(scores + view.intercept_, decisions(model, X), rtol=tol, atol=tol):
        return "the predictions are not those of the coefficients"

    view.scores = -scores if len(model.n_support_) == 2 else scores
    if hasattr(model, "classes_"):
        judge = evaluator.judge_classifier
    elif hasattr(model, "C"):
        # Beyond the tube only a target's side counts, and a wild one would swamp the sums.
        judge, fitted = evaluator.judge_regressor, (scores + view.intercept_).ravel()
        reach = 10 * (getattr(model, "epsilon_", 0.1) + np.median(abs(y - fitted)) + 1)
        y, view.scores = np.clip(y, fitted - reach, fitted + reach), scores.ravel()
    else:
        judge, view.scores = evaluator.judge_one_class, scores.ravel()
    verdict = judge(view, X, y, weights)
    if not verdict.violation <= 1.5 * tol:
        return f"violation {verdict.violation:.3g}, but it claims {model.kkt_violation_:.3g}"
    if apart > 2 * tol * max(abs(verdict.dual), abs(verdict.primal), 1e-12):
        return f"coef_ is {apart**0.5:.3g} from the sum over the support vectors"
    if getattr(model, "C", np.inf) < np.inf and not hasattr(model, "nu"):
        # With an explicit w, the judge's sums are off by w . (w - b X).
        slack = 1e-9 * abs(verdict.primal) + 2 * (apart * abs(verdict.primal)) ** 0.5 + 1e-12
        if not verdict.gap <= 1.1 * model.duality_gap_ + slack:
            return f"gap {verdict.gap:.3g}, but it claims {model.duality_gap_:.3g}"
    return None


def linear_fault(model, X, y, weights):
    peer = getattr(svm, type(model).__name__)()
    settings = {name: getattr(model, name) for name in peer.get_params()}
    rivals = [clone(model).set_params(tol=1e-10)]
    if settings.get("multi_class") != "crammer_singer" and abs(X).max() < 1e4:  # or it may hang
        weights = weights + 1e-300  # LIBLINEAR complains of a class that has none
        rivals.append(peer.set_params(**settings | {"max_iter": 200, "random_state": 0}))
    models = [model, *(rival.fit(X, y, weights) for rival in rivals)]
    if model.loss == "epsilon_insensitive":  # a wild target adds the same to every objective
        reach = 2 * max(abs(each.predict(X)).max() for each in models) + 1
        y = y.clip(-reach, reach) if abs(y).max() > 1e3 * reach else y
    ours, *theirs = (evaluator.linear_objective(each, X, y, weights) for each in models)
    good = ours <= min(theirs) * (1 + 2 * model.tol) + 1e-12
    return None if good else f"{ours:.6g} > {min(theirs):.6g}"


def _libsvm_decisions(model, X, outputs):
    """From the C function: the Python wrapper leaves room for one output only in a nu-SVC."""
    from libsvm.svm import gen_svm_nodearray, libsvm

    values = np.empty((len(X), outputs))
    for row, out in zip(X.tolist(), values, strict=True):
        libsvm.svm_predict_values(model, gen_svm_nodearray(row)[0], np.ctypeslib.as_ctypes(out))
    return values


def export_fault(model, X, certified):
    """Our file must give the same answers, and LIBSVM the same to within the certificate."""
    from libsvm import svmutil

    X = X[:_EXPORTED_ROWS]
    ours = decisions(model, X)
    with tempfile.TemporaryDirectory() as folder:
        widemargin.save(model, path := Path(folder, "model"))
        if not (decisions(widemargin.load(path), X) == ours).all():
            return "the reloaded model gives other answers"
        if not certified or not hasattr(model, "kernel"):
            return None
        if model.kernel in BEYOND_LIBSVM or np.ndim(model.gamma_):
            return None
        widemargin.save_libsvm(model, path)
        again, theirs = widemargin.load_libsvm(path), svmutil.svm_load_model(str(path))
    theirs = _libsvm_decisions(theirs, X, ours.shape[1]) * (-1 if len(model.n_support_) == 2 else 1)
    for reader, values in (("LIBSVM", theirs), ("load_libsvm", decisions(again, X))):
        if not abs(values - ours).max() <= 3 * model.tol:
            return f"{reader} is off by {abs(values - ours).max():.3g}"
    return None


def advice_fault(model, X, y, weights, message):
    """A nu that a warning recommends must leave a margin."""
    named = re.search(r"raise nu to (\d+(\.\d+)?)", message)
    if not named or model.kernel == "sigmoid":  # which is not positive definite
        return None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        clone(model).set_params(nu=float(named[1])).fit(X, y, weights)
    vanishes = any("vanishes" in str(each.message) for each in caught)
    return f"nu={named[1]} does not work either" if vanishes else None


def _hulls_meet(model, X, y, error):
    rows, b = X[error.rows], error.weights
    sides = [(set(y[error.rows[side]]), b[side].sum()) for side in (b > 0, b < 0)]
    if any(len(labels) != 1 or abs(abs(total) - 1) > 1e-9 for labels, total in sides):
        return False
    if model.kernel == "linear":
        return (abs(b @ (rows - X.mean(axis=0))) <= 1e-3 * abs(X - X.mean(axis=0)).max(0)).all()
    K = _kernel(model, rows, rows, _gamma(model, X))
    return b @ K @ b <= 1e-5 * abs(K).max()


def _budget_is_short(model, X, y, weights, error):
    """The budget that the error names must work, and scikit-learn must not meet the one given."""
    if error.proven:
        clone(model).set_params(budget=error.smallest).fit(X, y, weights)
    if model.kernel == "sigmoid" or len(y) > FEW_ROWS:
        return error.smallest > model.budget
    K, worst = _kernel(model, X, X, _gamma(model, X)).astype(float), 0.0
    for pair in combinations(np.unique(y[weights > 0]), 2):
        rows = np.isin(y, pair) & (weights > 0)
        own, signs = K[np.ix_(rows, rows)], np.where(y[rows] == pair[1], 1, -1)
        own /= abs(own).max() or 1
        rival = svm.SVC(kernel="precomputed", C=1e4, max_iter=10**5).fit(own, signs, weights[rows])
        slacks = np.maximum(0, 1 - signs * rival.decision_function(own))
        worst = max(worst, weights[rows] @ slacks)
    return worst > 0.99 * model.budget


def refusal_fault(model, X, y, weights, error):
    """The reason that an error gives must be true."""
    totals = np.bincount(y, weights) if y.dtype.kind == "i" else np.ones(2)
    totals = totals[totals > 0]
    if isinstance(error, widemargin.NotSeparableError):
        true = _hulls_meet(model, X, y, error)
    elif isinstance(error, widemargin.BudgetError):
        true = _budget_is_short(model, X, y, weights, error)
    elif "infeasible" in str(error):
        true = model.nu * (totals.min() + totals.max()) / 2 > totals.min()
    elif "overflow" in str(error):
        true = abs(_kernel(model, X[:FEW_ROWS], X[:FEW_ROWS], _gamma(model, X))).max() > 1e130
    else:
        true = not weights.any() or (len(totals) < 2 and "class" in str(error))
    return None if true else f"untrue: {error!r}"
