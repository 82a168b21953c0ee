import _thread
import threading

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.metrics import log_loss

from widemargin import NotSeparableError
from widemargin.bias import (
    Adam,
    GradientDescent,
    GradientFlow,
    Monitor,
    Muon,
    SteepestDescent,
    example,
    max_margin,
    programs,
    trace,
)

SIX = example("six-points")[:2]


def test_recorded_steps():
    steps = trace(*SIX, GradientDescent(), 12_345).steps
    assert {1, 10, 100, 1000, 10_000} < set(steps)
    assert steps[-1] == 12_345
    assert 1 < (steps[1:] / steps[:-1]).min() <= (steps[1:] / steps[:-1]).max() <= 2
    assert trace(*SIX, GradientDescent(), 1).steps.tolist() == [1]
    assert {1e23, 1e50} < set(trace(*SIX, GradientFlow(), 10**50).steps)


def test_measures_with_several_named_classes_and_an_intercept(wide):
    X, y = wide(3, rows=12)
    y = np.array(["c", "a", "b"])[y]
    path = trace(X[:9], y[:9], GradientDescent(), 30, intercept=True, test=(X[9:], y[9:]))
    scores = X @ path.weights[-1, :, :-1].T + path.weights[-1, :, -1]
    last, chances = path.to_frame().iloc[-1], softmax(scores, axis=1)
    assert last["loss"] == pytest.approx(log_loss(y[:9], chances[:9]))
    assert last["test_loss"] == pytest.approx(log_loss(y[9:], chances[9:]))
    assert last["test_accuracy"] == (np.unique(y)[scores.argmax(axis=1)] == y)[9:].mean()
    misses = 1 - chances[np.arange(9), np.unique(y).searchsorted(y[:9])]
    assert path.shares[-1] == pytest.approx(misses / misses.sum())
    penalised = max_margin(np.column_stack([X, np.ones(12)])[:9], y[:9])
    assert last["margin"] + last["gap"] == pytest.approx(penalised.margin)


def test_held_out_accuracy_rises_while_the_loss_does():
    X, y, _, test = example("held-out")
    table = trace(X, y, GradientDescent(), 1e6, test=test).to_frame()
    turn = table.loc[table["test_loss"].idxmin()]
    assert table["test_loss"].iloc[-1] > 1.5 * turn["test_loss"]
    assert table["test_accuracy"].iloc[-1] > turn["test_accuracy"] + 0.02


def test_the_limit_is_stated_for_the_data():
    assert trace(*SIX, SteepestDescent("linf", batch_size=6), 3).limit.norm == "linf"
    assert trace(*SIX, Muon(decay=0.5), 3).limit.norm == "l2"
    path = trace(*SIX, Adam(eps=0), 3)
    assert np.isnan(path.angle).all()
    assert path.norm == "linf"
    assert "No predicted limit" in path.describe()
    assert "not unique" in trace(*SIX, SteepestDescent("l1"), 3).describe()


def test_inseparable_data_has_a_loss_but_no_angle():
    path = trace([[1], [1], [1]], [0, 1, 1], GradientDescent(), 1000)
    assert path.weights[-1] == pytest.approx(np.log(2))
    with pytest.raises(NotSeparableError):
        _ = path.angle


def test_flow_on_inseparable_data_settles():
    path = trace([[1, 0], [1, 0], [1, 0], [2, 0]], [0, 1, 1, 0], GradientFlow(), 1e100)
    settled = trace(path.task.X, path.task.labels, GradientDescent(), 1e4)
    assert path.weights[-1] == pytest.approx(settled.weights[-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 0}, "steps must be"),
        ({"steps": 2.5}, "whole number"),
        ({"steps": float("nan")}, "steps must be"),
        ({"steps": 1e100}, "Gradient flow reaches"),
        ({"loss": "hinge"}, "loss must be"),
        ({"start": [1, 2, 3]}, "start must be"),
        ({"test": ([[1, 2, 3]], [1])}, "held-out data has 3 features"),
        ({"test": ([[1, 2]], [5])}, "held-out class 5"),
        ({"optimizer": GradientDescent(1e4), "loss": "exponential"}, "diverged"),
        ({"optimizer": GradientFlow(), "X": np.eye(3, 4000)}, "at most 3,000 weights"),
    ],
)
def test_bad_input(change, message):
    usual = {"X": [[9, 1], [-1, 1], [0, -1]], "y": [1, 1, 0], "optimizer": GradientDescent()}
    with pytest.raises(ValueError, match=message):
        trace(**usual | {"steps": 100} | change)


def test_a_long_run_returns_to_python_to_be_interrupted():
    seen = []

    def watch(share):
        seen.append(share * 1e10)
        if seen[-1] > 2e6:
            _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        trace(*SIX, GradientDescent(), 1e10, watch=watch)
    assert np.diff(seen).max() < 3e5


def test_an_interrupted_solver_is_told_to_stop():
    told = threading.Event()

    def solver(abandoned):
        _thread.interrupt_main()
        if abandoned.wait(20):
            told.set()

    with pytest.raises(KeyboardInterrupt):
        programs._interruptibly(solver)
    assert told.wait(20)


def train(layer, optimizer, X, y, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        scores = layer(X)
        if scores.shape[1] == 1:
            scores = torch.cat([0 * scores, scores], dim=1)
        torch.nn.functional.cross_entropy(scores, y).backward()
        optimizer.step()


@pytest.mark.parametrize(("classes", "outputs"), [(2, 1), (2, 2), (3, 3)])
@pytest.mark.parametrize("bias", [False, True])
def test_the_monitor_sees_what_trace_does(wide, classes, outputs, bias):
    X, y = map(torch.tensor, wide(classes))
    layer = torch.nn.Linear(12, outputs, bias, dtype=torch.float64)
    for weights in layer.parameters():
        torch.nn.init.zeros_(weights)
    optimizer = torch.optim.SGD(layer.parameters(), 0.25 if outputs == 2 else 0.5)
    with Monitor(layer, optimizer, X, y) as monitor:
        train(layer, optimizer, X, y, 7)
        assert monitor.trace().steps[-1] == 7
        train(layer, optimizer, X, y, 30)
    train(layer, optimizer, X, y, 5)
    expected, report = trace(X, y, GradientDescent(0.5), 37, intercept=bias), monitor.report()
    np.testing.assert_allclose(monitor.trace().weights, expected.weights, atol=1e-12)
    assert report.index.tolist() == expected.steps.tolist()
    assert list(report) == ["l1", "l2", "linf", "spectral", "nuclear"][: 3 if classes == 2 else 5]
    assert report["linf"].tolist() == pytest.approx(expected.attained("linf"))


def test_the_monitor_checks_the_layer(wide):
    X, y = wide(3)
    layer = torch.nn.Linear(12, 4, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match="4 outputs, but the data has 12 features and 3 classes"):
        Monitor(layer, torch.optim.SGD(layer.parameters()), X, y)
    monitor = Monitor(layer, torch.optim.SGD(layer.parameters()), *wide(4))
    assert monitor.trace().steps.tolist() == [0]
    layer.weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="not finite at step 0"):
        monitor.report()


def test_the_monitor_refuses_an_optimiser_that_does_not_train_the_layer(wide):
    X, y = map(torch.tensor, wide(3))
    layer, other, frozen = (torch.nn.Linear(12, 3, dtype=torch.float64) for _ in range(3))
    frozen.weight.requires_grad_(False)
    for watched, owned in (
        (layer, [other.weight]),
        (layer, [layer.bias]),
        (frozen, [frozen.weight]),
    ):
        with pytest.raises(ValueError, match="does not train this layer"):
            Monitor(watched, torch.optim.SGD(owned), X, y)
    with pytest.raises(TypeError, match=r"from torch\.optim"):
        Monitor(layer, GradientDescent(), X, y)
    with Monitor(layer, torch.optim.SGD(layer.parameters()), X, y) as monitor:
        train(layer, torch.optim.SGD(layer.parameters()), X, y, 3)
    with pytest.raises(ValueError, match="has not made a step"):
        monitor.report()


@pytest.mark.parametrize(("fixed_steps", "noticed"), [(0, 2), (33, 35), (35, None)])
def test_the_monitor_reports_only_while_the_features_stay(wide, fixed_steps, noticed):
    inputs, y = map(torch.tensor, wide(3))
    torch.manual_seed(0)
    body, layer = torch.nn.Linear(12, 12).double(), torch.nn.Linear(12, 3).double()
    network = torch.nn.Sequential(body.requires_grad_(False), layer)
    optimizer = torch.optim.SGD(network.parameters(), 1.0)
    with Monitor(layer, optimizer, body(inputs), y) as monitor:
        for step in range(35):
            body.requires_grad_(step >= fixed_steps)
            train(network, optimizer, inputs[step % 8, None], y[step % 8, None], 1)
            network(-inputs)  # held-out data is no training
    if noticed is None:
        assert monitor.trace().loss[-1] == pytest.approx(
            torch.nn.functional.cross_entropy(network(inputs), y).item()
        )
    else:
        with pytest.raises(ValueError, match=f"By step {noticed}, .* not rows of X"):
            monitor.report()
