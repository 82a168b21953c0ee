"""Implicit bias: of the many models that fit the data, which one does an optimiser choose?"""

from widemargin.bias.examples import example
from widemargin.bias.factorization import Factorization, factorize
from widemargin.bias.margin import MaxMargin, max_margin
from widemargin.bias.measures import Trace
from widemargin.bias.monitor import Monitor
from widemargin.bias.optimizers import (
    Adam,
    GradientDescent,
    GradientFlow,
    Limit,
    MirrorDescent,
    Muon,
    NormalizedGradientDescent,
    Optimizer,
    SteepestDescent,
)
from widemargin.bias.regression import LeastSquares, least_squares
from widemargin.bias.tracing import Experiment, scoreboard, trace
from widemargin.fitting.formulations.hard_margin import NotSeparableError

__all__ = [
    "Adam",
    "Experiment",
    "Factorization",
    "GradientDescent",
    "GradientFlow",
    "LeastSquares",
    "Limit",
    "MaxMargin",
    "MirrorDescent",
    "Monitor",
    "Muon",
    "NormalizedGradientDescent",
    "NotSeparableError",
    "Optimizer",
    "SteepestDescent",
    "Trace",
    "example",
    "factorize",
    "least_squares",
    "max_margin",
    "scoreboard",
    "trace",
]
