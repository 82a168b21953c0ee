from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC
from torch import func
from torch.utils._python_dispatch import TorchDispatchMode

from widemargin.fewshot import ProtoHead, RidgeHead, SVMHead
from widemargin.fewshot.heads.modules import Head
from widemargin.fewshot.heads.svm import layer, method
from widemargin.fewshot.learners.training import seeded

PATHS = ["compiled", "batched", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(params=PATHS, scope="module")
def device(request):
    """The batched case sends CPU tensors down the path that a GPU takes."""
    with mock.patch.object(layer, "_on_host", return_value=request.param == "compiled"):
        yield "cuda" if request.param == "cuda" else "cpu"


def episodes(count=2, sizes=(4, 1, 3), width=6, device="cpu", seed=0):
    random = np.random.default_rng(seed)
    labels = np.stack(
        [random.permutation(np.repeat(range(len(sizes)), sizes)) for _ in range(count)]
    )
    support, query = (
        random.normal(size=(*labels.shape, width)),
        random.normal(size=(count, 3, width)),
    )
    return [torch.tensor(each, device=device) for each in (support, labels, query)]


def primal(W, X, labels, C):
    scores = X @ W
    margins = (
        scores
        - scores[np.arange(len(X)), labels, None]
        + (np.arange(W.shape[1]) != labels[:, None])
    )
    return (W**2).sum() / 2 + C * margins.max(1).sum()


def conic_weights(K, X, Y, C):
    clarabel = pytest.importorskip("clarabel")
    (n, k), settings = Y.shape, clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel = False, 1e-12, 1e-12
    A = (
        clarabel.DefaultSolver(
            sp.triu(sp.kron(K, sp.eye(k)), format="csc"),
            -Y.ravel(),
            sp.vstack([sp.kron(sp.eye(n), np.ones((1, k))), sp.eye(n * k)], "csc"),
            np.r_[np.zeros(n), C * Y.ravel()],
            [clarabel.ZeroConeT(n), clarabel.NonnegativeConeT(n * k)],
            settings,
        )
        .solve()
        .x
    )
    return X.T @ np.reshape(A, (n, k))


def test_proto_head_is_minus_the_squared_distance_even_far_from_the_origin():
    support, labels, query = episodes()
    means = torch.stack(
        [
            torch.stack([s[y == c].mean(0) for c in range(3)])
            for s, y in zip(support, labels, strict=True)
        ]
    )
    logits = ProtoHead()((support + 1000).float(), labels, (query + 1000).float())
    np.testing.assert_allclose(logits.detach(), -(torch.cdist(query, means) ** 2), atol=2e-3)


def test_ridge_head_is_ridge_regression():
    support, labels, query = episodes()
    oracle = Ridge(3.0, fit_intercept=False).fit(support[1].numpy(), np.eye(3)[labels[1]])
    logits = RidgeHead(3.0)(support, labels, query).detach()
    np.testing.assert_allclose(logits[1], oracle.predict(query[1].numpy()))


@pytest.mark.parametrize(("C", "ridge"), [(0.1, 1.0), (0.1, 0.0), (5.0, 0.3)])
def test_svm_head_is_liblinears_crammer_singer(device, C, ridge):
    support, labels, query = episodes(device=device)
    logits = SVMHead(C, ridge)(support, labels, query).detach().cpu()
    X = np.hstack([support[1].cpu(), np.sqrt(ridge) * np.eye(8)])
    oracle = LinearSVC(C=C, multi_class="crammer_singer", fit_intercept=False, tol=1e-9)
    oracle.set_params(
        max_iter=10**6
    )  # its inner limit is fixed, and older releases warn at this one
    weights = oracle.fit(X, labels[1].cpu()).coef_[:, :6]
    np.testing.assert_allclose(logits[1], query[1].cpu().numpy() @ weights.T, atol=1e-6)


@given(
    seed=st.integers(0, 10**6),
    n=st.integers(1, 16),
    k=st.integers(2, 5),
    width=st.sampled_from([1, 2, 20]),
    size=st.sampled_from([0, 1e-3, 1, 30]),
    C=st.sampled_from([0.01, 0.1, 10]),
    ridge=st.sampled_from([0, 1e-3, 1]),
    repeats=st.booleans(),
)
def test_svm_head_is_optimal_on_degenerate_episodes(
    device, seed, n, k, width, size, C, ridge, repeats
):
    random = np.random.default_rng(seed)
    X, labels = size * random.normal(1, size=(n, width)).round(1), random.integers(k, size=n)
    X = X[random.integers(n, size=n)] if repeats else X
    support = torch.tensor(X[None], device=device, requires_grad=True)
    basis = torch.eye(width, dtype=torch.float64, device=device)[None]
    W = SVMHead(C, ridge)(support, torch.tensor(labels[None], device=device), basis, k)[0]
    present, labels = np.unique(labels, return_inverse=True)
    W, k = W[:, present], len(present)
    W.square().sum().backward()
    assert support.grad.isfinite().all()
    W, oracle = (
        W.detach().cpu().numpy(),
        conic_weights(X @ X.T + ridge * np.eye(n), X, np.eye(k)[labels], C),
    )
    np.testing.assert_allclose(X @ W, X @ oracle, atol=5e-3)
    if not ridge:
        assert primal(W, X, labels, C) <= primal(oracle, X, labels, C) + 1e-5 * n * C


def test_the_interior_point_method_finishes_what_newton_leaves(device, monkeypatch):
    arguments = episodes(sizes=(5, 5, 2, 4), width=3, device=device)
    expected = SVMHead(1.0, 0.01)(*arguments)
    monkeypatch.setattr(method, "_NEWTON_STEPS", 1)
    torch.testing.assert_close(SVMHead(1.0, 0.01)(*arguments), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("head", "width"),
    [(ProtoHead(), 4), (RidgeHead(2.0), 4), (SVMHead(), 4), (SVMHead(0.7, ridge=0), 2)],
    ids=["proto", "ridge", "svm", "singular svm"],
)
def test_first_and_second_derivatives_match_finite_differences(device, head, width):
    support, labels, query = episodes(width=width, device=device)
    inputs = support.requires_grad_(), query.requires_grad_()
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        with seeded(0):
            assert check(lambda s, q: head(s, labels, q), inputs, fast_mode=True)


def test_the_svm_head_has_third_derivatives_with_variables_at_their_bounds(device):
    support, labels, query = episodes(sizes=(4, 4, 3), width=3, device=device)

    def gradient(support):
        loss = SVMHead(0.3, 0.1)(support, labels, query).sin().sum()
        return torch.autograd.grad(loss, support, create_graph=True)[0]

    with seeded(0):
        assert torch.autograd.gradgradcheck(gradient, support.requires_grad_(), fast_mode=True)


class Contrary(Head):
    """A user's head, whose scores for the classes that have examples are all below zero."""

    def scores(self, support, targets, query):
        return -torch.cdist(query, support) @ targets


@pytest.mark.parametrize("head", [ProtoHead(), RidgeHead(), SVMHead(), SVMHead(5, 0), Contrary()])
def test_a_class_without_examples_has_no_chance_and_changes_no_other_logit(device, head):
    support, labels, query = episodes(device=device)
    names = torch.tensor([[1, 4, 5], [0, 1, 3]], device=device)  # each episode lacks other classes
    logits = head(support, names.gather(1, labels), query, ways=7)
    columns = names[:, None].expand(-1, 3, -1)
    torch.testing.assert_close(logits.gather(2, columns), head(support, labels, query))
    assert not logits.softmax(2).scatter(2, columns, 0).any()


def test_an_episodes_answer_does_not_depend_on_its_batch(device):
    support, labels, query = episodes(3, (6, 6, 6), 2, device)
    support[2] *= 100
    head = SVMHead(1.0, ridge=0)
    alone = head(support[:1], labels[:1], query[:1])
    torch.testing.assert_close(head(support, labels, query)[:1], alone, atol=1e-9, rtol=0)


def solve_and_differentiate(K, Y):
    """What is inside the operators, which torch's modes and the meta device would not enter."""
    A, free = layer._svm_duals(K, Y, 1e-6)
    return layer._kkt_solution(K, free, A)


def test_the_gpu_path_reads_back_twice_for_all_its_steps(monkeypatch):
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls.append(func.overloadpacket.__name__)
            return func(*args, **kwargs or {})

    support, labels, _ = episodes(4, (5,) * 5, 64)
    monkeypatch.setattr(layer, "_on_host", lambda _: False)
    monkeypatch.setattr(torch.Tensor, "numpy", None)
    with Recorder():
        solve_and_differentiate(support @ support.mT / 10, torch.eye(5)[labels].mT.double())
    waits = {"_local_scalar_dense", "is_nonzero", "nonzero", "equal", "_linalg_check_errors"}
    assert calls.count("linalg_cholesky_ex") > 10
    assert sum(call in waits for call in calls) == 2


def test_the_gpu_path_keeps_every_tensor_on_its_device(monkeypatch):
    """Tensors on the meta device have no values to read, and refuse to mix with the CPU's."""
    monkeypatch.setattr(method, "_NEWTON_STEPS", 1)
    monkeypatch.setattr(method, "_CROSS_EVERY", 1)
    monkeypatch.setattr(method, "_holds", mock.Mock(side_effect=[False, True, True]))
    support = torch.empty(2, 6, 4, device="meta", requires_grad=True)
    assert solve_and_differentiate(support @ support.mT, support.mT).is_meta
    layer.svm_weights(support, torch.empty(2, 6, 3, device="meta"), 0.1, 1.0, 1e-6).sum().backward()
    assert support.grad.is_meta


LEARNING = {
    "proto": ProtoHead,
    "ridge": lambda: RidgeHead(2.0, learn="ridge"),
    "svm": lambda: SVMHead(0.3, 0.5, learn=("C", "ridge")),
}


@pytest.mark.parametrize("head", [ProtoHead(), RidgeHead(2.0), SVMHead(), SVMHead(5, 0)])
def test_a_padded_episode_gives_what_it_gives_alone(device, head):
    support, labels, query = episodes(3, device=device)
    mask = torch.arange(8, device=device) >= torch.tensor([[0], [5], [8]], device=device)
    padded = support.masked_fill(~mask[..., None], np.nan).requires_grad_()
    logits = head(padded, labels.masked_fill(~mask, -100), query, mask=mask)
    logits.softmax(2).square().sum().backward()
    for i in range(2):
        own = support[i, mask[i]][None].requires_grad_()
        alone = head(own, labels[i, mask[i]][None], query[i, None], 3)
        alone.softmax(2).square().sum().backward()
        torch.testing.assert_close(logits[i], alone[0])
        torch.testing.assert_close(padded.grad[i, mask[i]], own.grad[0])
    assert not padded.grad[~mask].any()


@pytest.mark.parametrize("name", ["ridge", "svm"])
def test_learned_settings_start_as_given_and_have_the_true_derivatives(device, name):
    head, arguments = LEARNING[name]().to(device).double(), episodes(width=3, device=device)
    fixed = RidgeHead(2.0) if name == "ridge" else SVMHead(0.3, 0.5)
    torch.testing.assert_close(head(*arguments), fixed(*arguments), atol=1e-6, rtol=0)
    names, values = zip(*head.named_parameters(), strict=True)

    def logits(*values):
        return func.functional_call(head, dict(zip(names, values, strict=True)), (*arguments,))

    assert all(map(torch.any, torch.autograd.grad(logits(*values).square().sum(), values)))
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        with seeded(0):
            assert check(logits, values, fast_mode=True)


def test_c_has_no_effect_above_the_bound_that_the_ridge_sets():
    arguments = episodes()
    bound = (1 + arguments[0].shape[1] ** 0.5) / (2 * 300)
    above, far_above, below = (SVMHead(C, 300)(*arguments) for C in (bound, 1e6, 0.5 / 300))
    torch.testing.assert_close(above, far_above)
    assert not torch.allclose(above, below, rtol=0.01)


@pytest.mark.parametrize("name", LEARNING)
def test_function_transforms_agree_with_autograd(device, name):
    head, (support, labels, query) = LEARNING[name]().to(device), episodes(3, device=device)

    def loss(support, labels, query):
        return head(support[None], labels[None], query[None], 3).sin().sum()

    def curvature(*episode):
        return func.grad(loss)(*episode).square().sum()

    own = support.clone().requires_grad_()
    (slope,) = torch.autograd.grad(head(own, labels, query).sin().sum(), own, create_graph=True)
    (second,) = torch.autograd.grad(slope.square().sum(), own)
    torch.testing.assert_close(func.vmap(func.grad(loss))(support, labels, query), slope)
    torch.testing.assert_close(func.vmap(func.grad(curvature))(support, labels, query), second)
    shared = func.vmap(loss, (1, None, None))(support.transpose(0, 1), labels[0], query[0])
    torch.testing.assert_close(shared[2], loss(support[2], labels[0], query[0]))
    with pytest.raises(ValueError, match="lie in 0 to 2"):
        func.vmap(loss)(support, labels + 1, query)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("name", LEARNING)
def test_a_head_compiles_to_one_graph(name):
    head, (support, labels, query) = LEARNING[name](), episodes()
    inputs, results = (support.requires_grad_(), *head.parameters()), []
    for each in (head, torch.compile(head, fullgraph=True, backend="aot_eager")):
        logits = each(support, labels, query, 3, labels != 1)
        results.append((logits, torch.autograd.grad(logits.softmax(2).square().sum(), inputs)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("kind", [ProtoHead, RidgeHead, SVMHead])
def test_the_scale_is_learned_from_one_and_an_absent_class_is_harmless(kind):
    head, (support, labels, query) = kind(), episodes()
    with torch.autocast("cpu", torch.bfloat16):
        logits = head(support.bfloat16(), labels, query.bfloat16(), ways=4)
    torch.nn.functional.cross_entropy(logits.mT, labels[:, :3]).backward()
    assert (logits.shape, logits.dtype) == ((2, 3, 4), torch.float32)
    assert head.scale == 1
    assert 0 < head.scale.grad.abs() < 1e3


def test_bad_input_is_refused():
    support, labels, query = episodes()
    for arguments, message in [
        ((support[0], labels[0], query[0]), r"support \(B, n, d\)"),
        ((support, labels - 1, query), "lie in 0 to"),
        ((support, labels.double(), query), "integers"),
        ((support * np.nan, labels, query), "NaN or infinity"),
        ((support, labels, query, 3, labels), "mask must be booleans"),
        (episodes(1, (5,) * 300), "Pass fewer episodes"),
    ]:
        with pytest.raises(ValueError, match=message):
            SVMHead()(*arguments)
    with pytest.raises(ValueError, match="'C' parameter of SVMHead must be"):
        SVMHead(C=0)
    with pytest.raises(ValueError, match="can learn C and ridge, from a start above 0"):
        SVMHead(ridge=0, learn="ridge")
