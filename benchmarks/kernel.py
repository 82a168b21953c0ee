"""The kernel estimators beside scikit-learn and scikit-learn-intelex."""

import json
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

from sklearn.datasets import load_digits
from sklearn.preprocessing import scale

from benchmarks import untouched_sets
from benchmarks.data import forms, generated, load, sample
from benchmarks.evaluator import judge
from benchmarks.timing import figure, limit_to_beat, measure, print_header, print_mean, print_row

_HEAT_ROWS = 4000
_LONG = 8  # seconds; a fit that takes intelex longer is far slower with a small cache, or in LIBSVM
_DEFAULT_CACHE, _LARGE_CACHE = 200, 4000  # megabytes

# Estimator, data, settings. The columns are scaled to [-1, 1], and quantities standardised.
FAMILY = [
    ("NuSVC", "magic04", {"nu": 0.35, "gamma": 1}),
    ("NuSVC", "pendigits", {"nu": 0.1, "gamma": 0.5}),
    *(
        (estimator, name, {"C": 10, "gamma": 1})
        for estimator in ("SVR", "NuSVR")
        for name in ("abalone", "cpusmall")
    ),
    ("OneClassSVM", "magic04", {"nu": 0.5, "gamma": 1}),
    ("OneClassSVM", "usps", {"nu": 0.1, "gamma": 0.004}),
]


def _intelex_runs(estimator, settings, X, y):
    """With the default cache and a large one, on the form of X that does best on a sample."""
    few = sample(X, y, _HEAT_ROWS)
    best = None
    for form in forms(X, ["float32", "float64"]):
        limit = best and 2 * limit_to_beat(best.seconds)  # its first run is cold
        heat = measure("intelex", estimator, settings, *few, form, limit, runs=2, is_heat=True)
        best = heat if heat and (not best or heat.seconds < best.seconds) else best
    large = measure("intelex", estimator, settings | {"cache_size": _LARGE_CACHE}, X, y, best.form)
    if large.seconds > _LONG:
        return None, large
    default, limit = settings | {"cache_size": _DEFAULT_CACHE}, limit_to_beat(large.seconds)
    return measure("intelex", estimator, default, X, y, best.form, limit), large


def _compare(label, estimator, settings, X, y):
    """Print a row, and return the ratios to the faster peer: of the fit, and of predictions."""
    form, default, limit, runs = forms(X, ["float64"])[0], None, None, []
    ours = measure("widemargin", estimator, settings | {"cache_size": _DEFAULT_CACHE}, X, y, form)
    if estimator != "OneClassSVM" and find_spec("sklearnex"):
        default, large = _intelex_runs(estimator, settings, X, y)
        runs = [run for run in (default, large) if run]
    intelex, plain = min((run.seconds for run in runs), default=0), None
    if intelex <= _LONG:
        limit = limit_to_beat(intelex) if intelex else None
        roomy = settings | {"cache_size": _LARGE_CACHE}
        plain = measure("scikit-learn", estimator, roomy, X, y, form, limit)
    runs += [plain] if plain else []
    peer = min(runs, key=lambda run: run.seconds)
    with ThreadPoolExecutor(2) as pool:
        verdicts = list(pool.map(lambda run: judge(run.model, X, y), (ours, peer)))
    predict = ours.predict and min(run.predict for run in runs) / ours.predict
    print_row(
        label,
        f"{X.shape[0]:,} x {X.shape[1]:,}",
        figure(ours.seconds),
        figure(intelex) if intelex else "-",
        figure(plain.seconds) if plain else f"> {figure(limit)}" if limit else "-",
        f"{peer.seconds / ours.seconds:.1f}",
        " / ".join(f"{verdict.violation * 1e3:.1f}" for verdict in verdicts),
        f"{ours.memory:.0f} / " + (f"{default.memory:.0f}" if default else "-"),
        f"{ours.model.n_kernel_values_ / verdicts[0].floor:.1f}",
        f"{predict:.1f}" if predict else "-",
    )
    return peer.seconds / ours.seconds, predict


def _header():
    print_header(
        "case", "size", "ours, s", "intelex, s", "scikit-learn, s", "ratio",
        "violation / tol, ours / peer", "MB, ours / intelex", "values / floor", "predict ratio",
    )  # fmt: skip


def classifiers(cases):
    """Each case is a name, settings of `SVC`, X and y."""
    _header()
    ratios = [_compare(name, "SVC", *rest) for name, *rest in cases]
    for what, values in zip(("Fits", "Predictions"), zip(*ratios, strict=True), strict=False):
        print_mean(what, values)


def fit(folder, wanted):
    classifiers(
        (
            case["name"],
            {"C": case["C"], "gamma": case["gamma"]},
            *load(folder, case["data"], case["scale"]),
        )
        for case in json.loads((folder / "suite.json").read_text())["cases"]
        if wanted(case["name"])
    )


def _by_rule(name, X, y):
    return name, {"C": untouched_sets.C, "gamma": untouched_sets.gamma(X)}, X, y


def untouched(folder, wanted):
    names = filter(wanted, untouched_sets.SETS)
    classifiers(_by_rule(name, *untouched_sets.load(name)) for name in names)


def short(folder, wanted):
    """On data that needs no download."""
    sets = {"digits": load_digits(return_X_y=True)}
    for rows, classes in (3000, 2), (5000, 5), (15_000, 2):
        sets[f"generated-{rows}"] = generated(rows, classes=classes)[:2]
    classifiers(_by_rule(name, *sets[name]) for name in filter(wanted, sets))


def family(folder, wanted):
    ratios = {}
    _header()
    for estimator, name, settings in FAMILY:
        if wanted(name) or wanted(estimator):
            X, y = load(folder, name, "minmax")
            y = scale(y) if estimator.endswith("SVR") else y
            ratio, _ = _compare(f"{estimator}, {name}", estimator, settings, X, y)
            ratios.setdefault(estimator, []).append(ratio)
    for estimator, values in ratios.items():
        print_mean(estimator, values)
