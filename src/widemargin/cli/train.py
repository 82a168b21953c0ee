"""`widemargin train`"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

from typer import BadParameter, Exit, Option

from widemargin.cli import options
from widemargin.cli.common import check_output, describe_fit, say, say_estimates, say_table
from widemargin.cli.findings import find_positive, say_importance, say_threshold
from widemargin.extras import require
from widemargin.kernels.catalogue import KERNELS, ON_FEATURES

_MOST_COLUMNS, _MOST_RANKED = 60, 5
_AMPLE_ROWS = 5000  # of each class; the fifth of them that is held out can then set a threshold

_column = partial(Option, rich_help_panel="Columns", metavar="COLUMN")
_model = partial(Option, rich_help_panel="The model")
_number = partial(_model, metavar="X")

KernelName = StrEnum("KernelName", ON_FEATURES)  # type: ignore[misc]


class Task(StrEnum):
    classification = "classification"
    regression = "regression"
    outliers = "outliers"


def _gamma(text: str) -> float | str:
    try:
        return text.lower() if text.lower() in ("scale", "auto") else float(text)
    except ValueError:
        raise BadParameter(
            f"{text!r} is not a number, 'scale' or 'auto'", param_hint="--gamma"
        ) from None


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    import joblib
    from distributed import Client

    with Client(address) as client, joblib.parallel_config(backend="dask"):
        workers = len(client.nthreads())
        say(f"Using {workers} worker(s) at {address}" if workers else "Waiting for a worker")
        client.wait_for_workers(1)
        yield


def _describe(loaded: Any, model: Any, X: Any) -> None:
    """What was read, and what is done with it, before the long work begins."""
    from widemargin.tables.cells import listed, shown

    (rows, features), target, classes = X.shape, getattr(model, "target", None), loaded.classes
    for note in (*loaded.notes, *loaded.group_notes):
        say(note)
    aim = f"{len(classes):,} classes" if classes else loaded.task
    scaled = "scaled" if model.scales_features else "not scaled"
    say(f"{rows:,} rows, {features:,} features ({scaled}), {aim}")
    if target is not None and aim != Task.outliers:
        say(f"Predicting {shown(target)}" + f": {listed(classes)}" * bool(classes))
    if hasattr(model, "encoder_"):
        columns = model.encoder_.describe()
        if len(columns) > _MOST_COLUMNS:
            columns = columns[~columns["treatment"].str.fullmatch("a number[^;]*")]
            others = "; these are not plain numbers:" * bool(len(columns))
            say(f"`widemargin info` will list all the columns{others}")
        say_table(columns.itertuples(index=False))


def _threshold_rule(given: dict[str, Any], has_two_classes: bool) -> float | str | None:
    """That of --threshold; or else of --scoring, if that scorer gains from a threshold."""
    from widemargin.tables.training.thresholds import SCORERS, read_rule

    scoring, lacks = given["scoring"], [n for n in ("proba", "estimate") if given[n] is False]
    if given["threshold"] is None:
        gains = has_two_classes and scoring in SCORERS and scoring != "accuracy"
        return scoring if gains and not lacks else None
    rule = read_rule(given["threshold"])
    if lacks and (lacks[0] == "proba" or isinstance(rule, str)):
        raise ValueError(f"--threshold {rule} and --no-{lacks[0]} contradict each other")
    return rule


def _rarer_rows(loaded: Any) -> int:
    return min(int((loaded.y == label).sum()) for label in loaded.classes)


def _advice(loaded: Any, balanced: bool, has_threshold: bool) -> str:
    """What to try, for a model that is no better than the baseline."""
    could_balance = loaded.task == Task.classification and not balanced
    could_divide = loaded.positive is not None and not has_threshold
    ways = " or ".join(["--threshold f1"] * could_divide + ["--balanced"] * could_balance)
    return ways and f"; if a rare class matters, try {ways}"


def _make_portable(model: Any) -> None:
    """The next machine may differ."""
    usual = {"verbose": False, "n_jobs": None, "device": "cpu"}
    for name in "estimator", "estimator_", "encoder", "encoder_":
        if (part := getattr(model, name, None)) is not None:
            part.set_params(**{key: usual[key] for key in usual.keys() & part.get_params()})


def _spare_name(path: Path) -> Path:
    """An unfinished search must not replace the result of a finished one."""
    names = (path.with_stem(f"{path.stem}.interrupted{'' if n == 1 else n}") for n in count(1))
    return next(name for name in names if not name.exists()) if path.is_file() else path


def train(
    data: options.DataPath,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    target: options.Target = None,
    task: Annotated[
        Task | None, Option(case_sensitive=False, help="By default, as the target suggests.")
    ] = None,
    outliers: Annotated[
        bool, Option("--outliers", help="Learn what is usual, from rows without labels.")
    ] = False,
    report: Annotated[Path | None, Option(help="Also write this HTML page of figures.")] = None,
    ignore: Annotated[list[str] | None, _column(help="Leave this column out.")] = None,
    categorical: Annotated[list[str] | None, _column(help="Use this column as categories.")] = None,
    numeric: Annotated[list[str] | None, _column(help="Use this column as numbers.")] = None,
    text: Annotated[list[str] | None, _column(help="Use this column as free text.")] = None,
    group: Annotated[
        str | None,
        _column(
            help="Hold rows out together if they share this column's value, as a patient's do."
        ),
    ] = None,
    time: Annotated[
        str | None, _column(help="Order the rows by this column, and tune to predict later ones.")
    ] = None,
    scale: Annotated[bool, _model(help="Bring the features to one scale.")] = True,
    kernel: Annotated[
        list[KernelName] | None,
        _model(
            case_sensitive=False,
            metavar="NAME",
            help=f"One of {', '.join(ON_FEATURES)}. By default, several are tried.",
        ),
    ] = None,
    cost: Annotated[
        list[float] | None,
        _number("-C", "-c", "--C", help="The price of a margin error. Larger fits more closely."),
    ] = None,
    gamma: Annotated[
        list[str] | None,
        _number("--gamma", "-g", help="A number, 'scale' or 'auto'. Larger is a narrower kernel."),
    ] = None,
    degree: Annotated[
        list[int] | None, _model(metavar="N", help="The poly kernel's degree. Default: 3.")
    ] = None,
    coef0: Annotated[float, _number(help="The constant in the poly and sigmoid kernels.")] = 0.0,
    epsilon: Annotated[
        float | None, _number(help="Regression errors up to so many standard deviations are free.")
    ] = None,
    nu: Annotated[float | None, _number(help="The share of outliers. Default: 0.05.")] = None,
    balanced: Annotated[
        bool, options.rare("--balanced", help="Give the classes equal total weight.")
    ] = False,
    scoring: Annotated[
        str | None,
        _model(metavar="NAME", help="What the search maximises: a scorer of scikit-learn."),
    ] = None,
    positive: options.Positive = None,
    threshold: Annotated[
        str | None,
        options.rare(
            metavar="RULE",
            help="Predict the positive class from this probability up; or from the one that does "
            "best on held-out rows by f1, f2, balanced_accuracy, recall=0.9 or the like.",
        ),
    ] = None,
    estimate: Annotated[
        bool | None, options.machine(help="Whether to spend time on scoring held-out rows.")
    ] = None,
    proba: Annotated[
        bool | None, options.machine(help="Whether to fit probabilities, for predict --proba.")
    ] = None,
    seed: Annotated[
        int, _model(min=0, max=2**32 - 1, metavar="N", help="Draws the held-out rows.")
    ] = 0,
    tol: Annotated[
        float, _number(help="How near the optimum to stop: the largest KKT violation.")
    ] = 1e-3,
    max_time: Annotated[
        float | None,
        options.machine(metavar="SECONDS", help="For the whole command. A model is always saved."),
    ] = None,
    local: Annotated[
        bool | None,
        options.machine(
            "--local/--exact",
            help="Fit an SVM to each cluster of nearby rows, which is quick on large tables; or "
            "one to all the rows. By default, as time allows.",
        ),
    ] = None,
    cache_size: Annotated[
        float | None, options.machine(metavar="MB", help="Memory for stored kernel values.")
    ] = None,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
    scheduler: Annotated[
        str | None, options.machine(metavar="ADDRESS", help="Work on this Dask cluster.")
    ] = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    header: options.Header = None,
    header_row: options.HeaderRow = None,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    decimal_comma: options.DecimalComma = None,
    day_first: options.DayFirst = None,
    year_first: options.YearFirst = False,
    all_rows: options.AllRows = False,
) -> None:
    """Prepare the data, search for the best model, estimate the score, and save the model.

    For most tables this is enough: widemargin train customers.csv --target churn -o churn.wm

    A value for -C or --gamma skips the search. Repeat -C, --gamma, --kernel or --degree to search
    among those values. Repeat --ignore, --categorical, --numeric or --text for more columns.
    """
    given, deadline = dict(locals()), perf_counter() + (max_time or math.inf)
    check_output(output, data)
    if report is not None:
        check_output(report, data)
        if report.resolve() == output.resolve():
            raise ValueError(f"{report} cannot be both the model and the report")
        require("plots")
    if scheduler is not None:
        require("cluster")
    if outliers and task not in (None, Task.outliers):
        raise ValueError(f"--outliers and --task {task} contradict each other")
    given.update(cost=cost or [], degree=degree or [], gamma=[_gamma(g) for g in gamma or []])
    given.update(kernel=[name.value for name in kernel or []])

    from widemargin import save
    from widemargin.cli.recipe import Recipe
    from widemargin.tables.reading.table import naming
    from widemargin.tables.training.data import ColumnRoles, load_data
    from widemargin.tables.training.review import review
    from widemargin.tables.training.time_budget import affordable_rows
    from widemargin.tables.training.trainer import TableTrainer

    recipe = Recipe(*(given[name] for name in Recipe._fields))
    named = {"text": categorical, "number": numeric, "prose": text, "unused": ignore}
    kinds = {name: kind for kind, names in named.items() for name in names or []}
    aim = Task.outliers.value if outliers else task and task.value
    roles = ColumnRoles(target, kinds, group, time)
    scale = scale and not any(KERNELS[name].keeps_origin for name in given["kernel"])
    loaded = load_data(data, roles, aim, scale, options.file_options(given))
    if positive is not None or threshold is not None:
        loaded = loaded._replace(positive=find_positive(loaded.classes, positive, loaded.positive))
    rule = _threshold_rule(given, loaded.positive is not None)
    if isinstance(rule, str) and scoring is None and recipe.searches(loaded.task):
        # The threshold comes later, so the search looks for the best order of the rows.
        recipe = recipe._replace(scoring="roc_auc" if "accuracy" in rule else "average_precision")
    if is_table := hasattr(loaded.model, "encoder"):
        loaded.model.set_params(encoder__n_jobs=jobs)
    if is_table and loaded.task == Task.classification and "linear" not in (kernel or []):
        loaded.model.set_params(encoder__damp=True)
    # LIBSVM text with its parameters given is a request for one fit, and nothing slower.
    thorough = recipe.searches(loaded.task) or is_table or rule is not None
    estimator = recipe.estimator(loaded.task, thorough if proba is None else proba)
    if local and loaded.task == Task.outliers:
        raise ValueError("--local is for classification or regression, but the task is outliers")
    if local is None and not (thorough and loaded.task != Task.outliers and device == "cpu"):
        local = False
    with naming(data):
        loaded, search = affordable_rows(loaded, deadline), recipe.search(loaded.task)
        races = recipe.races and scale
        trainer = TableTrainer(loaded, estimator, search, seed, say, races, local, deadline)
        _describe(loaded, *trainer.tuner.whole)
    with _cluster(scheduler):
        wanted = thorough or report is not None if estimate is None else estimate
        is_scarce = isinstance(rule, str) and _rarer_rows(loaded) < _AMPLE_ROWS
        result = trainer.run(wanted, every_row=report is not None or is_scarce)
    scores = review(trainer, result, rule)

    _make_portable(result.model)
    output = _spare_name(output) if result.interrupted else output
    save(result.model, output)
    say(describe_fit(result.model.estimator_, result.seconds))
    say_threshold(result.model)
    if rule is not None and result.model.threshold_ is None:
        say("No rows were held out, so no threshold was chosen")
    say_estimates(result.estimates)
    if shortcoming := result.shortcoming():
        say(shortcoming + _advice(loaded, balanced, rule is not None))
    say_importance(result.model.summary_, _MOST_RANKED, with_effects=False)
    say(f"Saved {output}")
    if report is not None:
        from widemargin.plots.report import write_report

        report = _spare_name(report) if result.interrupted else report
        write_report(report, data.name, loaded, result, scores)
        say(f"Wrote {report}")
    if result.interrupted:
        raise Exit(130)
