"""The kernel estimators beside scikit-learn and scikit-learn-intelex."""

import json
from importlib.util import find_spec

from benchmarks.data import forms, load, sample
from benchmarks.evaluator import judge
from benchmarks.timing import PREDICTED_ROWS, figure, measure, print_header, print_mean, print_row

_HEAT_ROWS = 8000
_PATIENCE = 30  # seconds that a peer may take, even when the other is known to be faster

# Estimator, data, settings. The columns are scaled to [-1, 1], and quantities standardised.
FAMILY = [
    ("NuSVC", "magic04", {"nu": 0.35, "gamma": 1}),
    ("NuSVC", "ijcnn1", {"nu": 0.08, "gamma": 0.5}),
    ("NuSVC", "pendigits", {"nu": 0.1, "gamma": 0.5}),
    *(
        (estimator, name, {"C": 10, "gamma": 1})
        for estimator in ("SVR", "NuSVR")
        for name in ("abalone", "cpusmall", "cadata")
    ),
    ("OneClassSVM", "magic04", {"nu": 0.5, "gamma": 1}),
    ("OneClassSVM", "a9a", {"nu": 0.1, "gamma": 0.01}),
    ("OneClassSVM", "usps", {"nu": 0.1, "gamma": 0.004}),
]


def _at_its_best(library, estimator, settings, X, y, limit):
    """A heat on a sample picks the form of X; then each cache size runs on all the rows."""
    choices = forms(X, ["float32", "float64"] if library == "intelex" else ["float64"])
    if len(choices) > 1:
        few, large = sample(X, y, _HEAT_ROWS), settings | {"cache_size": 4000}
        heats = [measure(library, estimator, large, *few, form, 8) for form in choices]
        finished = [heat for heat in heats if heat]
        choices = [min(finished, key=lambda heat: heat.seconds).form] if finished else choices
    best = None
    for cache_size in (4000, 200) if library == "intelex" else (4000,):
        run = measure(
            library, estimator, settings | {"cache_size": cache_size}, X, y, choices[0], limit
        )
        if run and (best is None or run.seconds < best.seconds):
            best, limit = run, run.seconds
    return best


def _compare(label, estimator, settings, X, y):
    """Print a row; return the ratio to the faster peer, and every library's run."""
    runs = {
        "widemargin": measure("widemargin", estimator, settings, X, y, forms(X, ["float64"])[0])
    }
    limit = None
    if estimator != "OneClassSVM" and find_spec("sklearnex"):
        runs["intelex"] = _at_its_best("intelex", estimator, settings, X, y, None)
        limit = max(_PATIENCE, runs["intelex"].seconds)
    runs["scikit-learn"] = _at_its_best("scikit-learn", estimator, settings, X, y, limit)
    ours, *peers = shown = [runs.get(name) for name in ("widemargin", "intelex", "scikit-learn")]
    verdicts = [run and judge(run.model, X, y) for run in shown]
    ratio = min(run.seconds for run in peers if run) / ours.seconds
    dual = max(verdict.dual for verdict in verdicts if verdict)

    def each(cells):
        return " / ".join(cell or "-" for cell in cells)

    print_row(
        label,
        figure(ours.seconds),
        figure(peers[0].seconds) if peers[0] else "-",
        figure(peers[1].seconds) if peers[1] else f"> {limit:.0f}",
        f"{ratio:.1f}",
        each(v and f"{v.violation * 1e3:.2f}" for v in verdicts),
        each(v and f"{(dual - v.dual) / abs(dual) * 1e6:.1f}" for v in verdicts),
        each(run and f"{run.memory:.0f}" for run in shown),
        f"{ours.model.n_kernel_values_ / verdicts[0].floor:.1f}",
    )
    return ratio, runs


def _header():
    print_header(
        "case", "widemargin, s", "intelex, s", "scikit-learn, s", "ratio",
        "KKT violation, 1e-3", "dual shortfall, 1e-6", "peak MB", "values / floor",
    )  # fmt: skip


def fit(folder, wanted):
    ratios, all_runs = [], {}
    _header()
    for case in json.loads((folder / "suite.json").read_text())["cases"]:
        if wanted(case["name"]):
            X, y = load(folder, case["data"], case["scale"])
            settings = {"C": case["C"], "gamma": case["gamma"]}
            ratio, all_runs[case["name"]] = _compare(case["name"], "SVC", settings, X, y)
            ratios.append(ratio)
    print_mean("Fit, against the faster peer", ratios)

    ratios = []
    print_header(f"predict up to {PREDICTED_ROWS} rows", "widemargin, s", "intelex, s", "ratio")
    for name, runs in all_runs.items():
        if "intelex" in runs:
            ours, theirs = runs["widemargin"].predict, runs["intelex"].predict
            ratios.append(theirs / ours)
            print_row(name, figure(ours), figure(theirs), f"{ratios[-1]:.1f}")
    if ratios:
        print_mean("Predict, against intelex", ratios)


def family(folder, wanted):
    ratios = {}
    _header()
    for estimator, name, settings in FAMILY:
        if wanted(name) or wanted(estimator):
            X, y = load(folder, name, "minmax")
            y = (y - y.mean()) / y.std() if estimator.endswith("SVR") else y
            ratio, _ = _compare(f"{estimator}, {name}", estimator, settings, X, y)
            ratios.setdefault(estimator, []).append(ratio)
    for estimator, values in ratios.items():
        print_mean(estimator, values)
