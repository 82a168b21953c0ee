"""The built-in network, and `Monitor` on whole networks and on PyTorch's optimisers."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import nn
from torch.optim import SGD, Adam, AdamW, RMSprop
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR

from widemargin import bias
from widemargin.bias.kernels import LOGISTIC
from widemargin.bias.network import network_scoreboard
from widemargin.bias.task import Points
from widemargin.bias.two_layers import TwoLayerLoss

MOONS = tuple(map(torch.tensor, bias.example("moons")[:2]))


class Square(nn.Module):
    def forward(self, x):
        return x.relu() ** 2


def network(*middle, inputs=2, outputs=2, biased=False):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(inputs, 8), *middle, nn.Linear(8, outputs, biased)).double()


def train(model, optimizers, X, y, steps, schedule=None, batch=None):
    for _ in range(steps):
        model.zero_grad()
        for rows in torch.arange(len(y))[:batch].split(8):  # a full batch, accumulated
            (
                nn.functional.cross_entropy(model(X[rows]), y[rows], reduction="sum") / len(y)
            ).backward()
        for each in [*optimizers, *[schedule] * bool(schedule)]:
            each.step()


@pytest.mark.parametrize("muon", [False, True])
def test_the_built_in_network_against_pytorch(wide, muon):
    X, y = wide(3, features=2)
    objective = TwoLayerLoss(Points.of(X, y, True), LOGISTIC, 8)
    model, start = network(Square(), outputs=3), np.zeros(objective.shape)
    first, last = model[0], model[-1]

    def layers():
        return torch.vstack([first.weight.T, first.bias]).detach(), last.weight.detach()

    for ours, theirs in zip(objective.layers(start), layers(), strict=True):
        ours[...] = theirs.numpy()
    for _ in range(10):
        train(model, [] if muon else [SGD(model.parameters(), 0.1)], *map(torch.tensor, (X, y)), 1)
        if muon:  # the last layer's gradient has rank two
            U, _, V = torch.linalg.svd(torch.vstack([first.weight.grad.T, first.bias.grad]), False)
            first.weight.data -= 0.1 * (U @ V)[:2].T
            first.bias.data -= 0.1 * (U @ V)[2]
            U, _, V = torch.linalg.svd(last.weight.grad)
            last.weight.data -= 0.1 * U[:, :2] @ V[:2]
    optimizer = bias.Muon(0.1, 0) if muon else bias.GradientDescent(0.1)
    end = bias.driver.descend(objective, optimizer, start, np.array([10]), lambda _: None)
    for ours, theirs in zip(objective.layers(end), layers(), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-9)


def test_each_optimiser_widens_its_own_margin_and_that_of_its_last_layer():
    X, y, *_ = bias.example("moons")
    optimizers = {
        "l2": bias.GradientDescent(0.7),
        "linf": bias.Adam(beta2=0.99, eps=0, decay=0.5),
        "spectral": bias.Muon(decay=0.5),
    }
    traces = {norm: bias.trace_network(X, y, each, 2e4) for norm, each in optimizers.items()}
    assert network_scoreboard(traces).idxmax().to_dict() == {norm: norm for norm in optimizers}
    for norm, path in traces.items():
        assert path.limit.norm == norm
        assert 0.9 < path.last_layer(norm)[-1] <= 1
        assert ((path.scores(X)[:, 0] > 0) == y).all()


def test_the_monitors_measures_against_their_definitions():
    X, y = MOONS
    model = network(nn.ReLU())
    optimizer = Adam(model.parameters(), 0.1)
    with bias.Monitor(model, optimizer, X, y, test=(-X, y)) as monitor:
        train(model, [optimizer], X, y, 150)
    report, signs = monitor.report(), 2 * y.numpy() - 1
    model.requires_grad_(False)
    end, weights = report.loc[150], list(model.parameters())
    worst, flat = (
        (model(X).diff()[:, 0].numpy() * signs).min(),
        torch.cat([*map(torch.ravel, weights)]),
    )
    assert report.index.tolist() == [1, 10, 100, 150]
    assert np.isnan(report["last_l2"][1])
    assert end["test_loss"] == pytest.approx(nn.functional.cross_entropy(model(-X), y))
    assert end["margin_l2"] == pytest.approx(worst / flat.norm().item() ** 2)
    assert end["margin_linf"] == pytest.approx(worst / flat.abs().max().item() ** 2)
    spectral = max(torch.linalg.norm(each, 2).item() for each in weights)
    assert end["margin_spectral"] == pytest.approx(worst / spectral**2)
    Z = model[:2](X).numpy() * signs[:, None]
    svm = SVC(kernel="linear", C=1e6, tol=1e-8).fit(np.vstack([Z, -Z]), np.repeat([1, 0], len(Z)))
    share = worst / weights[-1].diff(dim=0).norm().item() * np.linalg.norm(svm.coef_)
    assert end["last_l2"] == pytest.approx(share, rel=1e-4)


@pytest.mark.parametrize(
    ("middle", "biased", "degree"),
    [
        ([nn.ReLU(), nn.Dropout()], False, 2),
        ([Square()], False, 3),
        ([nn.LeakyReLU(), nn.Linear(8, 8, False), nn.ReLU()], False, 3),
        ([nn.ReLU()], True, None),
        ([nn.Tanh()], False, None),
        ([nn.LayerNorm(8), nn.ReLU()], False, None),
        ([nn.BatchNorm1d(8), nn.Dropout()], False, None),
    ],
)
def test_the_degree_is_found_and_the_training_is_not_disturbed(middle, biased, degree):
    model = network(*middle, biased=biased)
    if biased:
        nn.init.zeros_(model[-1].bias)
    twin, optimizer = deepcopy(model), SGD(model.parameters(), 0.1)
    torch.manual_seed(1)
    with bias.Monitor(model, optimizer, *MOONS) as monitor:
        train(model, [optimizer], *MOONS, 3)
    torch.manual_seed(1)
    train(twin, [SGD(twin.parameters(), 0.1)], *MOONS, 3)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert all(each.training for each in model.modules())
    assert monitor.trace().degree == degree
    assert ("margin_l2" in monitor.report()) == bool(degree)
    assert monitor.limit.norm == ("l2" if degree == 3 else None)


def test_images_and_probabilities():
    torch.manual_seed(0)
    X, y = torch.randn(6, 1, 4, 4), torch.arange(6) % 3
    body = nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3, False)
    model = nn.Sequential(*body, nn.LogSoftmax(1))
    optimizer = SGD(model.parameters(), 0.5)
    with bias.Monitor(model, optimizer, X.numpy(), y) as monitor:
        train(model, [optimizer], X, y, 60)
    assert "degree 2. Predicted limit: a stationary (KKT) point of the l2" in monitor.describe()
    assert 0.5 < monitor.report("l2")["last_l2"][60] < 1


def root(optimizer):
    return LambdaLR(optimizer, lambda t: (t + 1) ** -0.5)


@pytest.mark.parametrize(
    ("kind", "settings", "schedule", "batch", "claim"),
    [
        (SGD, {"momentum": 0.9}, None, 4, "widest l2"),
        (SGD, {}, lambda each: ExponentialLR(each, 0.7), None, "finite sum"),
        (SGD, {"weight_decay": 0.1}, None, None, "minimum of the loss plus 0.05 |w|^2"),
        (Adam, {}, None, None, "widest l2"),
        (Adam, {"eps": 0}, root, None, "widest linf"),
        (Adam, {"eps": 0}, None, None, "steps that do not decay"),
        (Adam, {"eps": 0}, root, 4, "mini-batches"),
        (Adam, {"amsgrad": True}, None, None, "not cover amsgrad"),
        (AdamW, {}, None, None, "no weight beyond 100"),
        (AdamW, {}, None, 4, "mini-batches"),
        (torch.optim.Muon, {}, None, None, "spectral norm of about 10, but Newton-Schulz"),
        (RMSprop, {}, None, None, "not RMSprop"),
    ],
)
def test_the_limit_follows_the_settings_and_the_loop(wide, kind, settings, schedule, batch, claim):
    X, y = map(torch.tensor, wide(3))
    layer = nn.Linear(12, 3, False).double()
    optimizer = kind(layer.parameters(), **settings)
    with bias.Monitor(layer, optimizer, X, y) as monitor:
        train(layer, [optimizer], X, y, 10, schedule and schedule(optimizer), batch)
    assert claim in monitor.limit.sentence()


@pytest.mark.parametrize("kind", [SGD, Adam, AdamW])
def test_weight_decay_ends_where_it_is_predicted_to(kind):
    X, y = MOONS
    torch.manual_seed(0)
    layer = nn.Linear(2, 2).double()
    short = {"betas": (0.9, 0.9)} if kind is AdamW else {}  # so that it soon forgets its start
    optimizer = kind(layer.parameters(), 0.3, weight_decay=4 if kind is AdamW else 0.5, **short)
    with bias.Monitor(layer, optimizer, X, y) as monitor:
        train(layer, [optimizer], X, y, 200, root(optimizer))
    path = monitor.trace()
    assert path.weights[-1] == pytest.approx(path.minimum.weights, abs=2e-3)
    if kind is SGD:
        rival = LogisticRegression(alpha=0.25 * 16, fit_intercept=False, tol=1e-10)
        assert path.minimum.weights == pytest.approx(rival.fit(path.task.X, y).coef_[0], abs=1e-6)


def test_muon_beside_adamw():
    model = network(nn.ReLU())
    both = [torch.optim.Muon([model[0].weight, model[2].weight]), AdamW([model[0].bias])]
    with bias.Monitor(model, both, *MOONS) as monitor:
        train(model, both, *MOONS, 7)
    assert monitor.trace().steps[-1] == 7
    assert all(name in monitor.describe() for name in ("No predicted limit", "Muon (", "AdamW ("))


def test_faults_of_a_network():
    model = network(nn.ReLU(), outputs=3)
    with pytest.raises(ValueError, match="3 outputs, but the data has 2 classes"):
        bias.Monitor(model, SGD(model.parameters()), *MOONS)
    with pytest.raises(ValueError, match="does not train this network"):
        bias.Monitor(network(), SGD(model.parameters()), *MOONS)
    model = network(Square())
    optimizer = SGD(model.parameters(), 1e9)
    with bias.Monitor(model, optimizer, *MOONS) as monitor:
        train(model, [optimizer], *MOONS, 12)
    with pytest.raises(ValueError, match="not finite at step"):
        monitor.report()
