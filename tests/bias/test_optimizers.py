"""Each update rule against plain NumPy or PyTorch, and each limit against the margins."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.special import softmax

from widemargin.bias import (
    Adam,
    AdamW,
    Experiment,
    GradientDescent,
    GradientFlow,
    MirrorDescent,
    Muon,
    NormalizedGradientDescent,
    SteepestDescent,
    driver,
    example,
    scoreboard,
    trace,
)
from widemargin.bias.kernels import LOGISTIC

NORMS = ["l1", "l2", "l3", "linf", "spectral", "nuclear"]
DECAYING = {"normalized": True, "decay": 0.5}


def gradient(Z, owners, w, loss):
    odds = np.exp(-Z @ w)
    if loss == "logistic":
        odds = odds / (1 + np.bincount(owners, odds)[owners])
    return -odds @ Z / (owners[-1] + 1)


def steepest(g, norm, outputs):
    if norm in ("spectral", "nuclear"):
        U, s, Vt = np.linalg.svd(g.reshape(outputs, -1), full_matrices=False)
        rank = 1 if norm == "nuclear" else np.count_nonzero(s > 1e-10 * s[0])
        return (U[:, :rank] @ Vt[:rank]).ravel()
    if norm == "l1":
        return np.sign(g) * (np.arange(len(g)) == np.abs(g).argmax())
    r = {"l2": 2, "l3": 1.5, "linf": 1}[norm]
    return np.sign(g) * (np.abs(g) / np.linalg.norm(g, r)) ** (r - 1)


@pytest.fixture(params=["compiled", "blas"])
def either_loop(request, monkeypatch):
    monkeypatch.setattr(driver, "_COMPILED_BELOW", 10**9 * (request.param == "compiled"))


@given(
    seed=st.integers(0, 10**6),
    classes=st.integers(2, 5),
    features=st.integers(1, 7),
    norm=st.sampled_from(NORMS),
    loss=st.sampled_from(["logistic", "exponential"]),
    normalized=st.booleans(),
    momentum=st.sampled_from([0, 0.7]),
)
def test_steepest_descent(
    constraint_rows, wide, seed, classes, features, norm, loss, normalized, momentum
):
    X, y = wide(classes, seed, features=features)
    Z, owners = constraint_rows(X, y)
    w, m = np.zeros((2, Z.shape[1]))
    for t in range(1, 13):
        m = momentum * m + gradient(Z, owners, w, loss)
        D = steepest(m, norm, len(w) // features)
        w -= 0.02 / t**0.3 * D * (1 if normalized else D @ m)
    optimizer = SteepestDescent(norm, 0.02, normalized, momentum, decay=0.3)
    assert trace(X, y, optimizer, 12, loss=loss).weights[-1].ravel() == pytest.approx(w, abs=1e-10)


@pytest.mark.usefixtures("either_loop")
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("ours", "theirs", "settings"),
    [
        (GradientDescent(0.3), torch.optim.SGD, {}),
        (GradientDescent(30.0), torch.optim.SGD, {}),
        (GradientDescent(0.3, 0.9, decay=0.5), torch.optim.SGD, {"momentum": 0.9}),
        (GradientDescent(0.3, 0.9, True), torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (GradientDescent(0.3, 0.5, batch_size=3, seed=7), torch.optim.SGD, {"momentum": 0.5}),
        (Adam(0.1), torch.optim.Adam, {}),
        (AdamW(0.1), torch.optim.AdamW, {}),
        (AdamW(0.1, weight_decay=2, decay=0.5), torch.optim.AdamW, {"weight_decay": 2}),
        (Adam(0.1, 0.5, 0.9, 0, decay=0.5), torch.optim.Adam, {"betas": (0.5, 0.9), "eps": 0}),
        (
            Adam(0.1, 0, eps=0.01, batch_size=5),
            torch.optim.Adam,
            {"betas": (0.0, 0.999), "eps": 0.01},
        ),
    ],
    ids=lambda value: repr(value) if hasattr(value, "limit") else "",
)
def test_against_pytorch(wide, classes, ours, theirs, settings):
    X, y = wide(classes)
    w = torch.zeros(1 if classes == 2 else classes, 12, dtype=torch.float64, requires_grad=True)
    optimizer, random = theirs([w], ours.lr, **settings), np.random.default_rng(ours.seed)
    order, size = np.concatenate([random.permutation(8) for _ in range(40)]), ours.batch_size or 8
    for t in range(40):
        rows = order[t * size : (t + 1) * size]
        scores = torch.tensor(X[rows]) @ w.T
        scores = torch.cat([0 * scores, scores], dim=1) if classes == 2 else scores
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores, torch.tensor(y[rows])).backward()
        optimizer.param_groups[0]["lr"] = ours.lr / (t + 1) ** ours.decay
        optimizer.step()
    found = trace(X, y, ours, 40).weights[-1]
    assert found.ravel() == pytest.approx(w.detach().numpy().ravel(), abs=1e-8)


@pytest.mark.parametrize("rounds", [0, 5])
def test_muon(constraint_rows, wide, rounds):
    X, y = wide(4)
    Z, owners = constraint_rows(X, y)
    w, m = np.zeros((2, 48))
    for _ in range(30):
        g = gradient(Z, owners, w, "logistic")
        m = 0.95 * m + g
        G = (g + 0.95 * m).reshape(4, 12)
        G /= np.linalg.norm(G)
        for _ in range(rounds):
            A = G @ G.T
            G = 3.4445 * G + (-4.7750 * A + 2.0315 * A @ A) @ G
        w -= 0.05 * (G.ravel() if rounds else steepest(G, "spectral", 4))
    path = trace(X, y, Muon(0.05, newton_schulz=rounds), 30)
    assert path.weights[-1].ravel() == pytest.approx(w, abs=1e-9)


@pytest.mark.parametrize("p", [1.5, 4])
def test_mirror_descent_from_a_start(constraint_rows, wide, p):
    X, y = wide(2)
    w = start = np.linspace(-1, 1, 12)
    for _ in range(30):
        image = np.sign(w) * abs(w) ** (p - 1) - 0.1 * gradient(
            *constraint_rows(X, y), w, "logistic"
        )
        w = np.sign(image) * abs(image) ** (1 / (p - 1))
    assert trace(X, y, MirrorDescent(p, 0.1), 30, start=start).weights[-1] == pytest.approx(w)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("accelerated", [False, True])
def test_normalised_methods_and_their_rates(constraint_rows, wide, classes, accelerated):
    X, y = wide(classes)
    Z = constraint_rows(X, y)[0]
    longest = np.linalg.norm(Z, axis=1).max()
    Z, (w, m) = Z / longest, np.zeros((2, Z.shape[1]))
    for t in range(100):
        g = softmax(-Z @ w) @ Z
        m = accelerated * t / (t + 1) * (m + g)
        w += m + g
    path = trace(X, y, NormalizedGradientDescent(accelerated=accelerated), 10**4)
    table = path.to_frame()
    assert path.weights[path.steps == 100].ravel() * longest == pytest.approx(w)
    assert table["gap"][10**3] / table["gap"][10**4] > (70 if accelerated else 7)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("loss", ["logistic", "exponential"])
def test_flow_against_an_integration_in_plain_time(constraint_rows, wide, classes, loss):
    X, y = wide(classes)
    Z, owners = constraint_rows(X, y)
    plain = solve_ivp(
        lambda _, w: -0.3 * gradient(Z, owners, w, loss), (0, 500), 0 * Z[0], rtol=1e-9, atol=1e-11
    )
    path = trace(X, y, GradientFlow(0.3), 500, loss=loss)
    assert path.weights[-1].ravel() == pytest.approx(plain.y[:, -1], abs=1e-6)
    assert trace(X, y, GradientFlow(), 1e300, loss=loss).attained("l2")[-1] > 0.998


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_the_flow_has_the_true_hessian(constraint_rows, wide, classes, form):
    X, y = wide(classes)
    task, data = replace(Experiment(X, y).task, X=form(X)), constraint_rows(X, y)
    objective, w = driver.MeanLoss.of(task, LOGISTIC), np.linspace(-1, 1, data[0].shape[1])
    unit = np.exp(objective.descent(w, objective.everything)[1])
    found = unit * driver._hessian(task, objective.coefficients(objective.everything), 8 * unit)
    above, below = (
        np.array([gradient(*data, w + step, "logistic") for step in h * np.eye(len(w))])
        for h in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(found, (above - below) / 2e-6, atol=1e-8)


def test_flow_to_a_narrow_margin_is_stiff_but_arrives(cancer):
    assert trace(*cancer, GradientFlow(), 1e100, intercept=True).attained("l2")[-1] > 0.95


@pytest.mark.parametrize(
    "optimizer", [GradientDescent(), Adam(batch_size=4), MirrorDescent(), Muon()], ids=repr
)
def test_sparse_rows_take_the_same_path(optimizer):
    X, y = sp.random_array((24, 50_000), density=0.001, rng=0), np.arange(24) % 3
    sparse, dense = (trace(form, y, optimizer, 8) for form in (X, X.toarray()))
    assert sp.issparse(sparse.task.X)
    np.testing.assert_allclose(sparse.weights, dense.weights, atol=1e-7)
    assert sparse.margin == pytest.approx(dense.margin)


@pytest.mark.parametrize(("classes", "seed"), [(2, 0), (2, 1), (3, 2), (4, 3)])
def test_each_optimiser_beats_those_of_other_norms(wide, classes, seed):
    """Two norms *disagree* if the best weights of one lose a given share of the other's margin.

    Plain steps close the gap as 1 / ln t, so they need a plainer disagreement than the normalised.
    """
    experiment = Experiment(*wide(classes, seed))
    plain = [
        GradientDescent(),
        GradientDescent(momentum=0.9),
        GradientDescent(batch_size=2),
        *(SteepestDescent(norm) for norm in NORMS),
        MirrorDescent(4),
        MirrorDescent(1.4),
    ]
    fast = [
        *(SteepestDescent(norm, **DECAYING) for norm in NORMS),
        Muon(decay=0.5),
        NormalizedGradientDescent(),
        NormalizedGradientDescent(accelerated=True),
    ]
    needs = dict.fromkeys([*plain, Adam(beta2=0.99, eps=0, decay=0.5)], 0.2) | dict.fromkeys(
        fast, 0.04
    )
    traces = {optimizer: experiment.trace(optimizer, 5e4) for optimizer in needs}
    traces[GradientFlow()], needs[GradientFlow()] = experiment.trace(GradientFlow(), 1e100), 0.04
    board = scoreboard(traces, {path.limit.norm for path in traces.values()})
    for optimizer, path in traces.items():
        ends = {
            rival: replace(other, weights=other.best.weights[None]).attained(path.norm)[0]
            for rival, other in traces.items()
        }
        rivals = [rival for rival, share in ends.items() if share < 1 - needs[optimizer]]
        assert rivals
        assert board[path.norm][optimizer] > board[path.norm][rivals].max(), optimizer


def test_adam_with_eps_leaves_linf_for_l2():
    path = trace(*example("two-points")[:2], Adam(0.1, eps=1e-2), 1e6)
    assert path.angle_to("linf")[0] < 1
    assert path.limit.norm == "l2"
    assert path.angle[-1] < path.angle[path.steps == 1000] < 18
    assert path.angle[-1] < path.angle_to("linf")[-1]


@pytest.mark.parametrize(
    ("optimizer", "norm"),
    [
        (GradientDescent(momentum=0.9, batch_size=1, decay=1), "l2"),
        (GradientDescent(decay=1.5), None),
        (SteepestDescent(1.5), "l1.5"),
        (SteepestDescent("linf", batch_size=2), None),
        (SteepestDescent("linf", momentum=0.9), None),
        (SteepestDescent("linf", normalized=True), None),
        (SteepestDescent("nuclear", momentum=0.9, **DECAYING), "nuclear"),
        (Adam(), "l2"),
        (Adam(eps=0), None),
        (Adam(eps=0, decay=0.5), "linf"),
        (Adam(eps=0, decay=0.5, batch_size=1), None),
        (Adam(beta2=0.5, eps=0, decay=0.5), None),
        (Muon(decay=0.5), "spectral"),
        (Muon(decay=0.5, newton_schulz=5), None),
        (MirrorDescent(4), "l4"),
        (NormalizedGradientDescent(batch_size=1), None),
    ],
    ids=repr,
)
def test_the_limit_depends_on_the_settings(optimizer, norm):
    assert optimizer.limit.norm == norm


@pytest.mark.usefixtures("either_loop")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "optimizer",
    [
        SteepestDescent("linf", 1.0, normalized=True, momentum=0.9),
        Adam(1.0, 0.5, 0.5, eps=0),
        Muon(1.0),
        NormalizedGradientDescent(),
    ],
    ids=repr,
)
def test_nothing_freezes_where_the_gradient_underflows(wide, classes, optimizer):
    experiment = Experiment(*wide(classes))
    path = experiment.trace(optimizer, 100, start=1e5 * experiment.widest["l2"].weights)
    assert not path.loss.any()
    assert path.log_loss[-1] < path.log_loss[path.steps == 50] - 0.5 < -9e4
    assert path.shares.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_start_far_on_the_wrong_side(wide, classes):
    experiment = Experiment(*wide(classes))
    start = -1e4 * experiment.widest["l2"].weights
    path = experiment.trace(GradientDescent(100.0), 10**4, start=start)
    assert path.loss[0] > 5000
    assert path.accuracy[[0, -1]].tolist() == [0, 1]


def test_ties_and_zeros():
    X, y = [[1, 0, 1], [-1, 0, -1]], [1, 0]
    assert trace(X, y, SteepestDescent("l1", 1, True), 5).weights[-1].tolist() == [5, 0, 0]
    assert trace(X, y, SteepestDescent("linf", 1, True), 5).weights[-1].tolist() == [5, 0, 5]
    for optimizer in (SteepestDescent(3, normalized=True), Adam(eps=0), Muon()):
        assert not trace([[1, 2], [1, 2]], y, optimizer, 5).weights.any()


@pytest.mark.parametrize(
    "optimizer", [GradientDescent(), Muon(), MirrorDescent(), NormalizedGradientDescent()], ids=repr
)
def test_the_default_step_ignores_the_units(wide, optimizer):
    X, y = wide(3)
    small, large = (trace(X * unit, y, optimizer, 50).weights * unit for unit in (1e-30, 1e30))
    np.testing.assert_allclose(small, large, atol=1e-8)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (GradientDescent, {"lr": 0}),
        (GradientDescent, {"lr": "fast"}),
        (GradientDescent, {"momentum": 1}),
        (GradientDescent, {"batch_size": 2.5}),
        (SteepestDescent, {"norm": "l0"}),
        (SteepestDescent, {"normalized": "no"}),
        (Adam, {"eps": float("nan")}),
        (MirrorDescent, {"p": 1}),
        (GradientFlow, {"decay": 0.5}),
    ],
)
def test_bad_settings_are_named(kind, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        kind(**settings)
