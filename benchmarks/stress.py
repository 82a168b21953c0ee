"""Seeded random problems, each of which must be right or say that it is not.

Kernel models are judged in extended precision. A linear model's objective must be within its
tolerance of that of every rival: scikit-learn's, and our own at a far smaller tolerance.
"""

import signal
import sys
import time
import warnings
from collections import Counter
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import widemargin
from benchmarks import evaluator
from benchmarks.timing import print_header, print_row

PROBLEMS = 10_000
SECONDS = 60  # of processor time; no problem here should come near it
KINDS = "SVC", "hard", "NuSVC", "BudgetSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"
_REFUSALS = (
    "overflow",
    "infeasible",
    "not separable",
    "budget",
    "any weight",
    "one class",
    "1 class",
)


def _data(random):
    n = int(random.choice([4, 12, 40, 150, 700], p=[0.15, 0.3, 0.35, 0.17, 0.03]))
    d, classes = int(random.choice([1, 2, 5, 20])), int(random.choice([2, 2, 3, 4]))
    y = random.permutation(n) % classes
    X = random.normal(size=(n, d)) + random.choice([0, 1, 6]) * random.normal(size=(classes, d))[y]
    quantity = (np.sin(X[:, 0]) + random.normal(size=n) / 5) * 10 ** random.uniform(-2, 3)
    X = np.round(X) if random.random() < 0.2 else X
    if random.random() < 0.3:  # duplicates, whose labels may differ
        X[random.integers(n, size=n // 3)] = X[random.integers(n, size=n // 3)]
    if random.random() < 0.15:
        X += 10 ** random.uniform(0, 5)
    if random.random() < 0.6:
        X *= 10 ** random.uniform(-6, 9, size=random.choice([1, d]))
    weights = np.ones(n)
    if random.random() < 0.3:
        weights = 10 ** random.uniform(-2, 2, n) * (random.random(n) > 0.1)
    return X, y, quantity, weights


def _estimator(kind, random):
    C, nu = 10 ** random.uniform(-3, 5), random.uniform(0.02, 0.9)
    if kind == "LinearSVR":
        loss = random.choice(["epsilon_insensitive", "squared_epsilon_insensitive"])
        return widemargin.LinearSVR(C=C, epsilon=random.choice([0, 0.1]), loss=str(loss))
    if kind == "LinearSVC":
        forms = {}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}
        return widemargin.LinearSVC(C=C, **forms[random.integers(4)])
    own = {
        "hard": {"C": np.inf},
        "NuSVC": {"nu": nu},
        "BudgetSVC": {"budget": 10 ** random.uniform(-1, 2)},
        "NuSVR": {"C": C, "nu": nu},
        "OneClassSVM": {"nu": nu},
    }
    return getattr(widemargin, "SVC" if kind == "hard" else kind)(
        kernel=str(random.choice(["rbf", "rbf", "linear", "poly", "sigmoid"])),
        gamma="scale" if random.random() < 0.6 else 10 ** random.uniform(-4, 2),
        degree=int(random.integers(1, 5)),
        coef0=float(random.choice([0, 1])),
        **own.get(kind, {"C": C}),
    )


def _kernel_matrix(model, X):
    X = X.astype(np.longdouble)
    if model.kernel == "rbf":
        return np.exp(-model.gamma_ * sum((column[:, None] - column) ** 2 for column in X.T))
    inner = X @ X.T
    if model.kernel == "linear":
        return inner
    inner = model.gamma_ * inner + model.coef0
    return inner**model.degree if model.kernel == "poly" else np.tanh(inner)


def _primal_fault(model, X, y, weights):
    """For a linear kernel that kept w: is any rival's objective lower by more than tol allows?"""
    if len(model.intercept_) > 1 or type(model) not in (widemargin.SVC, widemargin.SVR):
        return "unchecked"

    def objective(fitted):
        scores = X.astype(np.longdouble) @ evaluator.dense(fitted.coef_)[0] + fitted.intercept_[0]
        if hasattr(model, "classes_"):
            losses = 1 - np.where(y == model.classes_[1], scores, -scores)
        else:
            losses = abs(y - scores) - model.epsilon
        return (evaluator.dense(fitted.coef_) ** 2).sum() / 2 + model.C * weights @ losses.clip(0)

    rival = getattr(svm, type(model).__name__)(kernel="linear", C=model.C, max_iter=10**5)
    sizes = X.std(axis=0) + 1e-300
    rival.fit((X - X.mean(axis=0)) / sizes, y, weights)
    w = rival.coef_ / sizes
    rival = SimpleNamespace(coef_=w, intercept_=rival.intercept_ - w @ X.mean(axis=0))
    excess = objective(model) - objective(rival)
    return (
        f"objective too high by {excess:.3g}"
        if excess > model.tol * model.C * weights.sum()
        else None
    )


def _kernel_fault(model, X, y, weights):
    if hasattr(model, "normals_"):
        return _primal_fault(model, X, y, weights)
    if np.any(getattr(model, "C_", 1) == 0):  # the budget allows w = 0
        return "unchecked"
    centred = model.kernel == "linear" and not isinstance(model, widemargin.OneClassSVM)
    centre = np.median(X, axis=0).astype(np.longdouble) * centred
    K, view = _kernel_matrix(model, X - centre), SimpleNamespace(**vars(model))
    view.kernel = "precomputed"
    if centred:
        view.intercept_ = model.intercept_ + evaluator.dense(model.coef_) @ centre
    if hasattr(model, "classes_"):
        judge = evaluator.judge_classifier
    else:
        judge = evaluator.judge_regressor if hasattr(model, "C") else evaluator.judge_one_class
    verdict = judge(view, K, y, weights)
    if not verdict.violation <= 1.5 * model.tol:
        return f"violation {verdict.violation:.3g}, but it claims {model.kkt_violation_:.3g}"
    if getattr(model, "C", np.inf) < np.inf and not hasattr(model, "nu"):
        limit = 2 * model.tol * model.C * weights.sum()  # a wrong intercept would exceed it
        return None if verdict.gap <= limit else f"gap {verdict.gap:.3g} above {limit:.3g}"
    return None


def _linear_fault(model, X, y, weights):
    peer = getattr(svm, type(model).__name__)()
    settings = {name: getattr(model, name) for name in peer.get_params()}
    rivals = [clone(model).set_params(tol=1e-10)]
    if settings.get("multi_class") != "crammer_singer" and abs(X).max() < 1e4:  # or it may hang
        weights = weights + 1e-300  # LIBLINEAR complains of a class that has none
        rivals.append(peer.set_params(**settings | {"max_iter": 200, "random_state": 0}))
    ours, *theirs = (
        evaluator.linear_objective(each, X, y, weights)
        for each in (model, *(rival.fit(X, y, weights) for rival in rivals))
    )
    return (
        None
        if ours <= min(theirs) * (1 + 2 * model.tol) + 1e-12
        else f"{ours:.6g} > {min(theirs):.6g}"
    )


def attempt(seed):
    """The kind of problem, how it ended, and the seconds that it took."""
    random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    X, labels, quantity, weights = _data(random)
    model, y = _estimator(kind, random), quantity if kind.endswith("SVR") else labels
    given, began = sp.csr_array(X) if random.random() < 0.2 else X, time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            outputs = getattr(model.fit(given, y, weights), "decision_function", model.predict)(
                given
            )
        except Exception as error:
            refused = isinstance(error, ValueError) and any(
                word in str(error) for word in _REFUSALS
            )
            return kind, "refused" if refused else f"FAULT: {error!r}", time.process_time() - began
        seconds, warned = time.process_time() - began, bool(caught)
        warnings.simplefilter("ignore")
        if not np.isfinite(outputs).all():
            return kind, "FAULT: not finite", seconds
        if warned:
            return kind, "warned", seconds
        fault = (_linear_fault if kind.startswith("Linear") else _kernel_fault)(
            model, X, y, weights
        )
    return (
        kind,
        {None: "confirmed", "unchecked": "unchecked"}.get(fault, f"FAULT: {fault}"),
        seconds,
    )


def _give_up(*_):
    raise TimeoutError(f"not done in {SECONDS} s")


def stress(folder, wanted):
    """`--cases` takes seeds. Exits with status 1 if any problem shows a fault."""
    counts, slowest = Counter(), Counter()
    signal.signal(signal.SIGPROF, _give_up)
    for seed in filter(lambda seed: wanted(str(seed)), range(PROBLEMS)):
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        kind, ending, seconds = attempt(seed)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if ending.startswith("FAULT"):
            print(f"seed {seed}, {kind}: {ending}", flush=True)
        counts[kind, ending.split(":")[0]] += 1
        slowest[kind] = max(slowest[kind], seconds)
    endings = "confirmed", "unchecked", "warned", "refused", "FAULT"
    print_header("kind", *endings, "slowest, s")
    for kind in slowest:
        print_row(kind, *(counts[kind, ending] for ending in endings), f"{slowest[kind]:.2f}")
    if any(counts[kind, "FAULT"] for kind in KINDS):
        sys.exit(1)
