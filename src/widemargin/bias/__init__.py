"""Implicit bias: of the many models that fit the data, which one does an optimiser choose?"""

from widemargin.bias.examples import example
from widemargin.bias.factorization import Factorization, factorize, factorize_from
from widemargin.bias.limits import Limit
from widemargin.bias.margin import MaxMargin, max_margin
from widemargin.bias.measures import Trace
from widemargin.bias.monitor import Monitor
from widemargin.bias.network import NetworkTrace
from widemargin.bias.optimizers import (
    Adam,
    AdamW,
    GradientDescent,
    GradientFlow,
    MirrorDescent,
    Muon,
    NormalizedGradientDescent,
    Optimizer,
    SteepestDescent,
)
from widemargin.bias.regression import LeastSquares, least_squares
from widemargin.bias.tracing import Experiment, scoreboard, trace
from widemargin.bias.two_layers import trace_network
from widemargin.fitting.formulations.hard_margin import NotSeparableError

__all__ = [
    "Adam",
    "AdamW",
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
    "NetworkTrace",
    "NormalizedGradientDescent",
    "NotSeparableError",
    "Optimizer",
    "SteepestDescent",
    "Trace",
    "example",
    "factorize",
    "factorize_from",
    "least_squares",
    "max_margin",
    "scoreboard",
    "trace",
    "trace_network",
]
