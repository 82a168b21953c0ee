"""The rules that docs/design.md gives for the shape of the code."""

import ast
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import QuantileRegressor

import widemargin
from widemargin import SVC, SVR, cuda
from widemargin.fitting.formulations.base import Fitted, Formulation
from widemargin.fitting.formulations.regression import solve_for_targets
from widemargin.kernels.catalogue import KERNELS, ON_FEATURES
from widemargin.kernels.choice import make_gram
from widemargin.solvers.problem import B, fractions
from widemargin.solvers.warm_start import balance

ROOT = Path(widemargin.__file__).parent
TREES = {path.relative_to(ROOT): ast.parse(path.read_text("utf-8")) for path in ROOT.rglob("*.py")}
LAYERS = (
    "extras runtime kernels solvers cuda fitting svm tuning local io libsvm tables "
    "export bias fewshot plots cli"
)


def nodes(kind):
    return [
        (path, node)
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, kind)
    ]


def test_imports_point_one_way():
    order, upward = LAYERS.split(), []
    for path, node in nodes(ast.ImportFrom):
        own = path.parts[0].removesuffix(".py")
        for name in node.names:
            top, package, *_ = f"{node.module}.{name.name}".split(".")
            if top == "widemargin" and {own, package} <= set(order):
                upward += [(str(path), package)] * (order.index(package) > order.index(own))
    assert not upward
    assert {path.parts[0] for path in TREES if len(path.parts) > 1} <= set(order)


def test_nothing_asks_for_the_class_of_a_gram():
    tests = [ast.unparse(node) for _, node in nodes(ast.Call) + nodes(ast.Compare)]
    asked = [text for text in tests if text.startswith(("isinstance(", "type(", "cast("))]
    assert not [text for text in asked if "gram" in text.lower() and "program" not in text.lower()]


class Wrapped:
    def __init__(self, gram):
        self.gram = gram

    def __getattr__(self, name):
        return getattr(self.gram, name)


@pytest.mark.parametrize(
    ("kernel", "shape", "classes"),
    [("rbf", (2600, 300), 2), ("rbf", (1800, 100), 4), ("linear", (3000, 5), 2)],
    ids=["cached columns", "class squares", "primal"],
)
def test_a_wrapped_gram_keeps_every_fast_path(kernel, shape, classes, monkeypatch):
    random = np.random.default_rng(0)
    X, y = random.normal(size=shape) + 3, np.arange(shape[0]) % classes
    X[:, 0] += y
    plain = SVC(kernel=kernel).fit(X, y)
    monkeypatch.setattr(cuda, "make_gram", lambda *arguments: Wrapped(make_gram(*arguments)))
    wrapped = SVC(kernel=kernel).fit(X, y)
    assert wrapped.n_kernel_values_ == plain.n_kernel_values_
    np.testing.assert_array_equal(wrapped.decision_function(X[:9]), plain.decision_function(X[:9]))


@pytest.mark.parametrize("name", ON_FEATURES)
def test_each_kernel_heeds_just_the_parameters_in_its_record(name, iris):
    X, y = iris
    X = X if KERNELS[name].non_negative else X - X.mean(axis=0)
    plain = SVC(kernel=name).fit(X, y).decision_function(X)
    for parameter, value in {"gamma": 0.01, "degree": 2, "coef0": 0.5}.items():
        other = SVC(kernel=name, **{parameter: value}).fit(X, y).decision_function(X)
        assert (other != plain).any() == (parameter in KERNELS[name].parameters)


@dataclass(frozen=True)
class Pinball(Formulation):
    """Quantile regression, written by the recipe in docs/design.md."""

    C: float
    quantile: float

    def __call__(self, solver, data):
        sides, box = (1 - self.quantile, self.quantile), self.C * data.weights
        problems = data.pose(-sides[0] * box, sides[1] * box)
        if data.start is not None:
            problems.state[B] = data.start
        balance(problems, np.zeros((1, 1)))
        b, report, kernel_values, w = solve_for_targets(solver, problems, data.targets)
        return Fitted(fractions(b, problems.state), self.C, report, kernel_values, w, sides)


class UpperQuantile(SVR):
    def _formulation(self):
        return Pinball(self.C, 0.8)


def test_a_formulation_written_by_the_recipe_is_right():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 2))
    y = X[:, 0] + random.normal(size=200)
    y[0] = 50
    rival = QuantileRegressor(quantile=0.8, alpha=0).fit(X, y)
    y[0], copies = 1e20, np.arange(600) % 200
    model = UpperQuantile(kernel="linear", C=1e3, warm_start=True).fit(X[copies], y[copies])
    model.set_params(C=100).fit(X[copies], y[copies])
    np.testing.assert_allclose(model.predict(X), rival.predict(X), atol=0.01)
    assert (model.dual_coef_.min(), model.dual_coef_.max()) == pytest.approx((-20, 80))
