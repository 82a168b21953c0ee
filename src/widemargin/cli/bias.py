"""`widemargin bias`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from widemargin.cli import options
from widemargin.cli.bias_inputs import OPTIMIZERS, Model, choose_model, parse_optimizer, read
from widemargin.cli.common import check_output, say
from widemargin.extras import require

_TRAINING = {"optimizer", "steps", "intercept"}
_CLASSIFYING = _TRAINING | {"norm", "loss", "holdout"}
_TAKES: dict[str, set[str]] = {
    Model.linear: _CLASSIFYING,
    Model.network: _CLASSIFYING | {"hidden"},
    Model.least_squares: _TRAINING,
    Model.factors: {"start"},
    Model.symmetric_factors: {"start"},
}


class LossName(StrEnum):
    logistic = "logistic"
    cross_entropy = "cross-entropy"
    exponential = "exponential"


def bias(
    data: Annotated[
        str,
        Argument(
            help="Any file that `train` takes, or an example: six-points, two-points, playground, "
            "held-out, four-classes, overlap, moons, few-rows, low-rank or counterexample."
        ),
    ],
    model: Annotated[
        Model | None,
        Option(
            metavar="NAME",
            help=f"One of {', '.join(Model)}. By default linear, or an example's own. The factors "
            "complete a matrix, from a CSV file of numbers and blanks.",
        ),
    ] = None,
    optimizer: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help=f"Any of {', '.join(OPTIMIZERS)}; settings follow a colon, as in "
            "adam:eps=0,decay=0.5. Repeat it to compare. A network's default is gd, adam and muon. "
            "A linear model's is gd, sign and coordinate, and with three classes or more, "
            "spectral; beyond 1,000 weights, gd alone.",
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
            metavar="NAME",
            help="A norm to compare in: l1, l2, linf, spectral, nuclear or a number. Repeat it.",
        ),
    ] = None,
    loss: Annotated[
        LossName | None, Option(help="By default logistic; for normalized methods, exponential.")
    ] = None,
    hidden: Annotated[int | None, Option(help="The network's hidden units; by default 32.")] = None,
    start: Annotated[
        list[float] | None,
        Option(metavar="X", help="The size of the factors' first entries. Repeat it."),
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
    """Show which of the models that fit the data each optimiser finds."""
    given = dict(locals())
    if report is not None:
        check_output(report, Path(data))
        require("plots")
    if holdout is not None and not 0 < holdout < 1:
        raise ValueError(f"--holdout must be above 0 and below 1; got {holdout:g}")

    from widemargin.bias.norms import as_norm
    from widemargin.cli.bias_runs import RUNS, Request

    chosen = {text: parse_optimizer(text) for text in optimizer or ()}
    norms = [as_norm(text).name for text in norm or ()]
    model = choose_model(data, model)
    for name in sorted(set.union(*_TAKES.values()) - _TAKES[model]):
        if given[name] not in (None, []):
            raise ValueError(f"--{name} does not apply to --model {model}")
    example = read(data, model, given)
    title = f"Implicit bias on {Path(data).name}"
    RUNS[model](example, Request(chosen, steps, norms, loss, hidden, start, report, title))
    if report is not None:
        say(f"\nWrote {report}")
