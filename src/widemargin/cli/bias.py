"""`widemargin bias`"""

import math
import textwrap
from dataclasses import fields
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from widemargin.cli import options
from widemargin.cli.common import check_output, say, say_table
from widemargin.extras import require

if TYPE_CHECKING:
    from widemargin.bias import Experiment, Optimizer, Trace
    from widemargin.bias.examples import Example

_OPTIMIZERS: dict[str, tuple[str, dict[str, Any]]] = {
    "gd": ("GradientDescent", {}),
    "momentum": ("GradientDescent", {"momentum": 0.9}),
    "sgd": ("GradientDescent", {"batch_size": 1}),
    "sign": ("SteepestDescent", {"norm": "linf"}),
    "coordinate": ("SteepestDescent", {"norm": "l1"}),
    "spectral": ("SteepestDescent", {"norm": "spectral"}),
    "steepest": ("SteepestDescent", {}),
    "adam": ("Adam", {}),
    "muon": ("Muon", {"decay": 0.5}),
    "mirror": ("MirrorDescent", {}),
    "normalized": ("NormalizedGradientDescent", {}),
    "accelerated": ("NormalizedGradientDescent", {"accelerated": True}),
    "flow": ("GradientFlow", {}),
}
_USUAL = {"gd": "l2", "sign": "linf", "coordinate": "l1", "spectral": "spectral"}
_PRODUCTS = 10**10  # for a run whose steps are not given: a few seconds
_QUICK_WEIGHTS = 1000  # beyond it, margins other than l2 can take minutes, and must be asked for
_FLOW_HORIZON = 1e100


class LossName(StrEnum):
    logistic = "logistic"
    cross_entropy = "cross-entropy"
    exponential = "exponential"


def _value(text: str) -> Any:
    for read in (int, float):
        try:
            return read(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def _optimizer(text: str) -> "Optimizer":
    """From NAME or NAME:SETTING=VALUE,SETTING=VALUE"""
    from widemargin import bias as library

    name, _, given = text.partition(":")
    if name.lower() not in _OPTIMIZERS:
        raise ValueError(f"there is no optimiser {name!r}; choose from {', '.join(_OPTIMIZERS)}")
    class_name, settings = _OPTIMIZERS[name.lower()]
    kind = getattr(library, class_name)
    known = [field.name for field in fields(kind)]
    for item in filter(None, given.split(",")):
        key, equals, value = (part.strip() for part in item.partition("="))
        if (key := key.replace("-", "_")) not in known:
            raise ValueError(f"{name} has no setting {key!r}; it has {', '.join(known)}")
        flag = not equals and isinstance(getattr(kind, key), bool)  # its name alone turns it on
        settings = settings | {key: flag or _value(value)}
    return kind(**settings)


def _split(y: Any, share: float, groups: Any = None) -> Any:
    """The rows to train on, and those to hold out. A group's rows stay on one side."""
    from sklearn.model_selection import GroupShuffleSplit, StratifiedShuffleSplit

    kind = StratifiedShuffleSplit if groups is None else GroupShuffleSplit
    return next(kind(1, test_size=share, random_state=0).split(y, y, groups))


def _example(name: str, holdout: float | None) -> "Example":
    from widemargin.bias.examples import EXAMPLES

    if name not in EXAMPLES:
        raise ValueError(f"{name} is neither a file nor an example ({', '.join(EXAMPLES)})")
    X, y, *_ = example = EXAMPLES[name]()
    if holdout is None:
        return example
    kept, out = _split(y, holdout)
    return example._replace(X=X[kept], y=y[kept], test=(X[out], y[out]))


def _read(path: str, holdout: float | None, given: dict[str, Any]) -> "Example":
    """The preparation is learned from the training rows alone."""
    from widemargin.bias.examples import Example
    from widemargin.tables.training.data import ColumnRoles, load_data

    roles, reading = ColumnRoles(given["target"]), options.file_options(given)
    data: Any = load_data(path, roles, "classification", given["scale"], reading)
    for note in data.notes:
        say(note)
    if holdout is None:
        return Example(data.model.fit_features(data.X), data.y, intercept=True)
    kept, out = map(data.take, _split(data.y, holdout, data.groups))
    X = data.model.fit_features(kept.X)
    return Example(X, kept.y, intercept=True, test=(data.model.features(out.X), out.y))


def _horizon(experiment: "Experiment", optimizer: "Optimizer", steps: float | None) -> float:
    from widemargin.bias import GradientFlow
    from widemargin.bias.driver import recorded_steps

    task, continuous = experiment.task, isinstance(optimizer, GradientFlow)
    if steps is None:
        products = task.outputs * (task.X.size + 10 * sum(task.X.shape))
        power = min(6, max(3, int(math.log10(_PRODUCTS / products))))
        steps = _FLOW_HORIZON if continuous else 10**power
    return recorded_steps(steps, continuous)[-1]


def _solve(experiment: "Experiment", norms: list[str]) -> None:
    """Before the runs, so that data with no margin is refused at once."""
    from tqdm import tqdm

    with tqdm(bar_format="{desc}", leave=False, disable=None) as line:
        for name in norms:
            line.set_description_str(f"Solving for the widest {name} margin")
            experiment.widest[name]


def _say_svm(example: "Example") -> None:
    from widemargin.bias import max_margin

    svm = max_margin(example.X, example.y, intercept=True)
    line = (
        f", with its line at {-svm.intercept / svm.weights[0]:.7g}" if len(svm.weights) == 1 else ""
    )
    say(f"The SVM, whose intercept is free, has a margin of {svm.margin:.7g}{line}")


def _run(
    experiment: "Experiment", name: str, optimizer: "Optimizer", steps: float, loss: str | None
) -> "Trace":
    from tqdm import tqdm

    form = "{desc} {percentage:3.0f}% {bar} {remaining}"
    with tqdm(desc=name, total=1, bar_format=form, delay=1, leave=False, disable=None) as bar:
        return experiment.trace(
            optimizer, steps, loss=loss, watch=lambda share: bar.update(max(0, share - bar.n))
        )


def _say_trace(heading: str, path: "Trace") -> None:
    say(f"\n{heading}")
    say(textwrap.fill(path.describe(), 96, initial_indent="  ", subsequent_indent="  "))
    frame = path.summary()
    shown = frame.drop(columns="log_loss").map("{:.7g}".format)
    wide = Context(Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])  # in float64 the loss may round to zero
    shown["loss"] = [f"{wide.exp(Decimal(log)):.3e}" for log in frame["log_loss"]]
    steps = [f"{step:,.10g}" for step in frame.index]
    say_table([["step", *shown.columns], *zip(steps, *shown.to_numpy().T, strict=True)])


def bias(
    data: Annotated[
        str,
        Argument(
            help="Any file that `train` takes, or an example: six-points, two-points, playground, "
            "held-out or four-classes."
        ),
    ],
    optimizer: Annotated[
        list[str] | None,
        Option(
            help=f"Any of {', '.join(_OPTIMIZERS)}; settings follow a colon, as in "
            "adam:eps=0,decay=0.5. Repeat it to compare. By default gd, sign and coordinate, "
            "and with three classes or more, spectral; beyond 1,000 weights, gd alone."
        ),
    ] = None,
    steps: Annotated[
        float | None,
        Option(
            help="Such as 1e6. By default up to 1e6, as the data's size allows; 1e100 for flow."
        ),
    ] = None,
    norm: Annotated[
        list[str] | None,
        Option(
            help="A norm to compare in: l1, l2, linf, spectral, nuclear or a number. Repeat it."
        ),
    ] = None,
    loss: Annotated[
        LossName | None, Option(help="By default logistic; for normalized methods, exponential.")
    ] = None,
    report: Annotated[Path | None, Option(help="Write the pictures to this HTML file.")] = None,
    holdout: Annotated[
        float | None, Option(help="Keep this share of the rows out of training, and test on them.")
    ] = None,
    intercept: Annotated[
        bool | None, Option(help="Train an intercept, which counts in the norm. Default for files.")
    ] = None,
    scale: Annotated[bool, Option(help="Scale a file's features, as `train` does.")] = True,
    target: options.Target = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    header: options.Header = None,
    header_row: options.HeaderRow = None,
    missing: options.Missing = None,
    all_rows: options.AllRows = False,
    sheet: options.Sheet = None,
    decimal_comma: options.DecimalComma = None,
    day_first: options.DayFirst = None,
    year_first: options.YearFirst = False,
) -> None:
    """Show which margin each optimiser finds on separable data."""
    given = dict(locals())
    if report is not None:
        check_output(report, Path(data))
        require("plots")
    if holdout is not None and not 0 < holdout < 1:
        raise ValueError(f"--holdout must be above 0 and below 1; got {holdout:g}")

    from widemargin.bias import Experiment, scoreboard
    from widemargin.bias.norms import as_norm

    chosen = {text: _optimizer(text) for text in optimizer or ()}
    norms = [as_norm(text).name for text in norm or ()]
    example = _read(data, holdout, given) if Path(data).exists() else _example(data, holdout)
    intercept = example.intercept if intercept is None else intercept
    experiment = Experiment(example.X, example.y, intercept=intercept, test=example.test)
    quick = math.prod(experiment.task.shape) <= _QUICK_WEIGHTS
    usual = experiment.widest.usual_norms() if quick else ["l2"]
    chosen = chosen or {name: _optimizer(name) for name, own in _USUAL.items() if own in usual}
    horizons = {name: _horizon(experiment, method, steps) for name, method in chosen.items()}
    own = [experiment.norm_for(method) for method in chosen.values()]
    norms = list(dict.fromkeys(own + (norms or usual)))

    rows, features = example.X.shape
    say(
        f"{rows:,} rows, {features:,} features, {len(experiment.task.classes):,} classes; "
        + ("an intercept that counts in the norm" if intercept else "no intercept")
    )
    _solve(experiment, norms)
    if intercept and experiment.task.outputs == 1:
        _say_svm(example)
    traces = {}
    for name, method in chosen.items():
        traces[name] = _run(experiment, name, method, horizons[name], loss and loss.value)
        _say_trace(f"{name}: {method!r}", traces[name])

    board = scoreboard(traces, norms).map("{:.4f}".format)
    say("\nShare of each norm's widest margin, at the last step")
    say_table([["", *board.columns], *board.itertuples()])
    if report is not None:
        from widemargin.plots.bias import write_bias_report

        write_bias_report(report, f"Implicit bias on {Path(data).name}", traces, norms)
        say(f"\nWrote {report}")
