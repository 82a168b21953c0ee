"""What `widemargin bias` runs and prints, for each model."""

import math
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from tqdm import tqdm

from widemargin import bias
from widemargin.bias.driver import Watch, recorded_steps
from widemargin.bias.examples import Example
from widemargin.bias.factorization import compare_starts, factorize_from
from widemargin.bias.network import network_scoreboard
from widemargin.bias.task import with_constant
from widemargin.bias.two_layers import HIDDEN
from widemargin.cli.bias_inputs import Model, parse_optimizer
from widemargin.cli.common import say, say_table

_FOR_NORM = {"gd": "l2", "sign": "linf", "coordinate": "l1", "spectral": "spectral"}
# The settings that theory covers. Adam's margin grows by at most (1 - beta2) / 2 a step.
_FOR_NETWORK = "gd", "adam:eps=0,decay=0.5,beta2=0.99", "muon"
_FOR_LEAST_SQUARES = "gd", "adam:decay=0.5", "coordinate"
_PRODUCTS = 10**10  # for a run whose steps are not given: a few seconds
_STEP = 20_000  # products that take as long as a step's calls to NumPy
_QUICK_WEIGHTS = 1000  # beyond it, margins other than l2 can take minutes, and must be asked for
_FLOW_HORIZON = 1e100


class Request(NamedTuple):
    optimizers: dict[str, bias.Optimizer]
    steps: float | None
    norms: list[str]
    loss: str | None
    hidden: int | None
    starts: list[float] | None
    report: Path | None
    title: str

    def plan(self, usual: Any, products: int) -> list[tuple[str, bias.Optimizer, float]]:
        """Each optimiser and its steps, for a model whose step takes so many products."""
        chosen, plan = self.optimizers or {name: parse_optimizer(name) for name in usual}, []
        for name, optimizer in chosen.items():
            flow, power = isinstance(optimizer, bias.GradientFlow), math.log10(_PRODUCTS / products)
            steps = _FLOW_HORIZON if flow else 10 ** min(6, max(3, int(power)))
            steps = steps if self.steps is None else self.steps
            plan.append((name, optimizer, recorded_steps(steps, flow)[-1]))
        return plan


@contextmanager
def _progress(name: str) -> Iterator[Watch]:
    form = "{desc} {percentage:3.0f}% {bar} {remaining}"
    with tqdm(desc=name, total=1, bar_format=form, delay=1, leave=False, disable=None) as bar:
        yield lambda share: bar.update(max(0, share - bar.n))


def _say_text(heading: str, text: str = "") -> None:
    say(f"\n{heading}")
    if text:
        say(textwrap.fill(text, 96, initial_indent="  ", subsequent_indent="  "))


def _say_frame(frame: pd.DataFrame, form: str = "{:.7g}") -> None:
    shown = frame.map(lambda value: "-" if math.isnan(value) else form.format(value))
    if "log_loss" in frame:  # in float64 the loss may round to zero
        wide = Context(Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])
        shown["loss"] = [f"{wide.exp(Decimal(log)):.3e}" for log in frame["log_loss"]]
        del shown["log_loss"]
    if numbered := frame.index.dtype.kind in "if":
        shown.index = shown.index.map("{:,.10g}".format)
    say_table([[frame.index.name if numbered else "", *shown.columns], *shown.itertuples()])


def _say_size(data: Example, rest: str) -> None:
    say("{:,} rows, {:,} features, ".format(*data.X.shape) + rest)


def _say_svm(data: Example) -> None:
    svm = bias.max_margin(data.X, data.y, intercept=True)
    line = f", with its line at {-svm.intercept / svm.weights[0]:.7g}" * (len(svm.weights) == 1)
    say(f"The SVM, whose intercept is free, has a margin of {svm.margin:.7g}{line}")


def _solve(experiment: bias.Experiment, norms: list[str]) -> bool:
    """Before the runs, so that a margin too large to solve is refused at once. Is there one?"""
    with tqdm(bar_format="{desc}", leave=False, disable=None) as line:
        for name in norms:
            line.set_description_str(f"Solving for the widest {name} margin")
            if not experiment.widest.separable:
                return False
            experiment.widest[name]
    return True


def _linear(data: Example, request: Request) -> None:
    experiment = bias.Experiment(data.X, data.y, intercept=data.intercept, test=data.test)
    task = experiment.task
    usual = experiment.widest.usual_norms() if math.prod(task.shape) <= _QUICK_WEIGHTS else ["l2"]
    products = task.outputs * (task.X.size + 10 * sum(task.X.shape))
    plan = request.plan([name for name, own in _FOR_NORM.items() if own in usual], products)
    own = [experiment.norm_for(optimizer) for _, optimizer, _ in plan]
    norms = list(dict.fromkeys(own + (request.norms or usual)))

    intercept = "an intercept that counts in the norm" if data.intercept else "no intercept"
    _say_size(data, f"{len(task.classes):,} classes; {intercept}")
    if not (separable := _solve(experiment, norms)):
        _say_text(
            "Not separable", experiment.minima.describe(request.loss or plan[0][1].default_loss)
        )
    elif data.intercept and task.outputs == 1:
        _say_svm(data)
    traces = {}
    for name, optimizer, steps in plan:
        with _progress(name) as watch:
            traces[name] = path = experiment.trace(optimizer, steps, loss=request.loss, watch=watch)
        _say_text(
            f"{name}: {optimizer!r}", path.describe() if separable or path.limit.penalty else ""
        )
        _say_frame(path.summary())
    if separable:
        _say_text("Share of each norm's widest margin, at the last step")
        _say_frame(bias.scoreboard(traces, norms), "{:.4f}")
    else:
        text = "`excess` is the loss above the least. For margins, try --model network."
        _say_text("At the last step", text)
        ends = {name: path.to_frame().iloc[-1] for name, path in traces.items()}
        _say_frame(pd.DataFrame(ends.values(), list(ends)).filter(regex="loss|accuracy|excess"))
    if request.report:
        from widemargin.plots.bias import write_bias_report

        write_bias_report(request.report, request.title, traces, norms)


def _network(data: Example, request: Request) -> None:
    hidden = HIDDEN if request.hidden is None else request.hidden
    plan = request.plan(_FOR_NETWORK, _STEP + abs(hidden) * (data.X.size + 5 * len(data.y)))
    settings: Any = {"hidden": hidden, "intercept": data.intercept, "test": data.test}
    _say_size(data, f"{hidden:,} hidden units, each a squared ReLU")
    say("margin_*: the normalised margin. last_*: the last layer's share of its widest margin")
    traces, norms = {}, request.norms or None
    for name, optimizer, steps in plan:
        with _progress(name) as watch:
            traces[name] = path = bias.trace_network(
                data.X, data.y, optimizer, steps, loss=request.loss, watch=watch, **settings
            )
        _say_text(f"{name}: {optimizer!r}", path.describe())
        _say_frame(path.summary(norms), "{:.4g}")
    _say_text("Normalised margins, at the last step")
    _say_frame(network_scoreboard(traces), "{:.4g}")
    if request.report:
        from widemargin.plots.bias_models import write_network_report

        write_network_report(request.report, request.title, traces, data.X, norms)


def _least_squares(data: Example, request: Request) -> None:
    X, fits = with_constant(data.X) if data.intercept else data.X, {}
    plan = request.plan(_FOR_LEAST_SQUARES, X.size + 10 * sum(X.shape))
    _say_size(data, "an intercept that counts in the norm" if data.intercept else "no intercept")
    say("distance: to the minimum-norm solution. unseen: the part outside the span of the rows")
    for name, optimizer, steps in plan:
        with _progress(name) as watch:
            fits[name] = fit = bias.least_squares(X, data.y, optimizer, steps, watch=watch)
        _say_text(f"{name}: {optimizer!r}", fit.describe())
        _say_frame(fit.summary())
    if request.report:
        from widemargin.plots.bias_models import write_least_squares_report

        write_least_squares_report(request.report, request.title, fits)


def _factors(data: Example, request: Request, symmetric: bool = False) -> None:
    runs = factorize_from(data.X, request.starts, symmetric=symmetric)
    known = pd.notna(data.X).sum()
    say("A {} x {} matrix, with {:,} entries known".format(*data.X.shape, known))
    say("distance: from the completion of least nuclear norm. residual: the worst error")
    _say_text("Gradient flow on its factors", runs[0].describe())
    _say_frame(compare_starts(runs), "{:.6g}")
    if request.report:
        from widemargin.plots.bias_models import write_factors_report

        write_factors_report(request.report, request.title, runs)


RUNS: dict[str, Callable[[Example, Request], None]] = {
    Model.linear: _linear,
    Model.network: _network,
    Model.least_squares: _least_squares,
    Model.factors: _factors,
    Model.symmetric_factors: partial(_factors, symmetric=True),
}
