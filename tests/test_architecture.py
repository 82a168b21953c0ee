"""The rules that docs/design.md gives for the shape of the code."""

import ast
from pathlib import Path

import numpy as np
import pytest

import widemargin
from widemargin import SVC, cuda
from widemargin.kernels.catalogue import KERNELS, ON_FEATURES
from widemargin.kernels.choice import make_gram

ROOT = Path(widemargin.__file__).parent
TREES = {path.relative_to(ROOT): ast.parse(path.read_text("utf-8")) for path in ROOT.rglob("*.py")}
LAYERS = (
    "extras runtime kernels solvers cuda fitting svm tuning io libsvm tables bias fewshot plots cli"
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
    X, y = iris[0] - iris[0].mean(axis=0), iris[1]
    plain = SVC(kernel=name).fit(X, y).decision_function(X)
    for parameter, value in {"gamma": 0.01, "degree": 2, "coef0": 0.5}.items():
        other = SVC(kernel=name, **{parameter: value}).fit(X, y).decision_function(X)
        assert (other != plain).any() == (parameter in KERNELS[name].parameters)
