"""Seeded random problems, each of which must be right or say truly why it is not."""

import signal
import sys
import time
import warnings
from collections import Counter

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import widemargin
from benchmarks import stress_checks as checks
from benchmarks.definitions import BEYOND_LIBSVM, NON_NEGATIVE
from benchmarks.timing import print_header, print_row

SMALL, LARGE = 10_000, 270  # problems; the seeds of the large ones follow those of the small
OTHER_KERNELS = 3000  # small problems again, after those, with kernels that LIBSVM lacks
SECONDS = 60  # of processor time, for a fit
KINDS = "SVC", "hard", "NuSVC", "BudgetSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"
_FILL_VALUES = -9999, 1e10, 1e20, -9.96921e36, 1e99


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


def _large_data(random):
    """Enough rows for blocks, shrinking and warm starts from samples, and tame enough to judge."""
    n, d = int(random.integers(3000, 15_001)), int(random.choice([2, 5, 20]))
    shares = random.dirichlet(np.full(random.choice([2, 2, 3, 7]), 5))
    y = random.choice(len(shares), n, p=shares)
    X = random.normal(size=(n, d)) + random.choice([0.3, 1, 6]) * random.normal(size=(7, d))[y]
    quantity = (np.sin(X[:, 0]) + random.normal(size=n) / 5) * 10 ** random.uniform(-1, 1)
    X = np.round(X, 1) if random.random() < 0.2 else X
    if random.random() < 0.3:
        X *= 10 ** random.uniform(-1, 1, size=d)
    weights = 10 ** random.uniform(-1, 1, n) if random.random() < 0.2 else np.ones(n)
    return X, y, quantity, weights


def _estimator(kind, random, most_digits):
    C, nu = 10 ** random.uniform(-3, most_digits), random.uniform(0.02, 0.9)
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


def _with_another_kernel(model, X, random):
    """Set the model's kernel and gamma, and return data to suit them."""
    model.kernel = str(random.choice(["rbf", *BEYOND_LIBSVM]))
    if len(X) == 150 and random.random() < 0.5:  # wide enough for the sparse layout
        X = np.c_[X, random.random((20, 300))[random.integers(20, size=len(X))] < 0.03]
    if random.random() < 0.3:  # near copies
        X[1::2] = X[:-1:2] * (1 + 10 ** random.uniform(-14, -2) * random.random(X[1::2].shape))
    if model.kernel == "rbf" or random.random() < 0.3:
        spreads = np.where(X.std(axis=0) > 0, X.std(axis=0), 1) ** random.integers(3)
        model.gamma = random.choice([0, 0.1, 1], X.shape[1]) / spreads
    return abs(X) if model.kernel in NON_NEGATIVE else X


def _size(seed):
    return "small" if seed < SMALL else "large" if seed < SMALL + LARGE else "kernels"


def _problem(seed):
    random, size = np.random.default_rng(seed), _size(seed)
    kinds = [kind for kind in KINDS if size != "kernels" or not kind.startswith("Linear")]
    kind, large = kinds[seed % len(kinds)], size == "large"
    X, labels, quantity, weights = (_large_data if large else _data)(random)
    model = _estimator(kind, random, 2 if large else 5)
    X = _with_another_kernel(model, X, random) if size == "kernels" else X
    given = sp.csr_array(X) if random.random() < 0.2 else X
    if random.random() < 0.2:
        quantity[random.integers(len(X), size=1 + len(X) // 100)] = random.choice(_FILL_VALUES)
    if kind == "BudgetSVC" and large:
        model.budget *= len(X) / 100
    return kind, model, given, X, quantity if kind.endswith("SVR") else labels, weights


def _judge(model, data, error, warning):
    """How a fit ended, and any fault in that."""
    if error is not None:
        return "refused", checks.refusal_fault(model, *data, error)
    X = data[0]
    if not np.isfinite(checks.decisions(model, X)).all():
        return "warned", "not finite"
    if fault := checks.export_fault(model, X, certified=not warning):
        return "warned", fault
    if warning:
        return "warned", checks.advice_fault(model, *data, warning)
    check = checks.kernel_fault if hasattr(model, "kernel") else checks.linear_fault
    return "confirmed", check(model, *data)


def attempt(seed, before_judging=lambda: None):
    """The kind of problem, how it ended, and the seconds that it took."""
    kind, model, given, *data = _problem(seed)
    began, error = time.process_time(), None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            model.fit(given, *data[1:])
        except ValueError as refusal:
            error = refusal
        except Exception as crash:
            return kind, f"FAULT: {crash!r}", time.process_time() - began
        seconds, warning = time.process_time() - began, caught and str(caught[0].message)
        warnings.simplefilter("ignore")
        before_judging()
        try:
            ending, fault = _judge(model, data, error, warning)
        except ValueError as crash:
            fault = f"in the checks, {crash!r}"
    return kind, ending if fault is None else f"FAULT: {fault}", seconds


def _give_up(*_):
    raise TimeoutError(f"not done in {SECONDS} s")


def stress(folder, wanted):
    """`--cases` takes seeds, "small", "large" or "kernels". Exits with status 1 on any fault."""
    counts, slowest = Counter(), Counter()
    signal.signal(signal.SIGPROF, _give_up)
    for seed in range(SMALL + LARGE + OTHER_KERNELS):
        size = _size(seed)
        if not (wanted(str(seed)) or wanted(size)):
            continue
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        kind, ending, seconds = attempt(seed, lambda: signal.setitimer(signal.ITIMER_PROF, 0))
        signal.setitimer(signal.ITIMER_PROF, 0)
        if ending.startswith("FAULT"):
            print(f"seed {seed}, {kind}: {ending}", flush=True)
        counts[size, kind, ending.split(":")[0]] += 1
        slowest[size, kind] = max(slowest[size, kind], seconds)
    endings = "confirmed", "warned", "refused", "FAULT"
    print_header("size", "kind", *endings, "slowest, s")
    for row in slowest:
        print_row(*row, *(counts[*row, ending] for ending in endings), f"{slowest[row]:.2f}")
    if any(counts[*row, "FAULT"] for row in slowest):
        sys.exit(1)
