"""The SVM head's speed: beside general QP layers, and within a training step."""

import time
from functools import partial

import numpy as np

from benchmarks.timing import best_of, figure, print_header, print_mean, print_row

SHAPES = ((5, 1), (5, 5), (5, 15), (20, 1), (20, 5))
_EPISODES, _QUERIES = 8, 5
_LOGIT_ERROR, _GRADIENT_ERROR = 1e-3, 2e-2


def omniglot(folder, split):
    from widemargin.fewshot import load_images

    return load_images(folder / "fewshot" / "omniglot28.npz", split)


def _episodes(data, ways, shots):
    """Support, labels and query from an untrained Conv-4, and a gradient to send back."""
    import torch

    from widemargin.fewshot import Conv4
    from widemargin.fewshot.data.batches import as_tensor

    torch.manual_seed(0)
    rows = np.concatenate(data.episodes(_EPISODES, ways, shots, _QUERIES), 2)
    with torch.no_grad():
        features = Conv4(1)(as_tensor(data.examples[rows.ravel()])).unflatten(0, rows.shape)
    support, query = (part.flatten(1, 2) for part in features.split([shots, _QUERIES], 2))
    labels = torch.arange(ways).repeat_interleave(shots).repeat(_EPISODES, 1)
    return support, labels, query, torch.randn(*query.shape[:2], ways)


def _through(solve, head, support, labels, query):
    import torch

    X, Y = support.double(), torch.nn.functional.one_hot(labels).double()
    A = solve(X @ X.mT + head.ridge * torch.eye(X.shape[1]), Y)
    return head.scale * (query @ (X.mT @ A).to(query.dtype))


def _pass(layer, support, labels, query, slope):
    """Forward and backward: the logits, and the gradient in the support features."""
    support, query = support.detach().requires_grad_(), query.detach().requires_grad_()
    logits = layer(support, labels, query)
    logits.backward(slope)
    return logits.detach(), support.grad


def _check_ours(head, episodes, logits, gradient):
    """Against LIBLINEAR and finite differences, so that it can stand as the reference."""
    import torch
    from sklearn.svm import LinearSVC

    support, labels, query, slope = episodes
    X = np.hstack([support[0], np.sqrt(head.ridge) * np.eye(support.shape[1])])
    oracle = LinearSVC(C=head.C, multi_class="crammer_singer", fit_intercept=False, tol=1e-6)
    weights = oracle.set_params(max_iter=10**6).fit(X, labels[0]).coef_[:, : support.shape[2]]
    np.testing.assert_allclose(logits[0], query[0].numpy() @ weights.T, atol=1e-4)
    along = 1e-6 * torch.randn_like(support.double())
    with torch.no_grad():
        up, down = (head(support + s * along, labels, query.double()) for s in (1, -1))
    np.testing.assert_allclose((gradient * along).sum(), ((up - down) * slope).sum() / 2, rtol=1e-3)


def head(folder, wanted):
    """Forward and backward on 8 episodes. A peer counts only if its answer is right."""
    from benchmarks.fewshot_peers import peers
    from widemargin.fewshot import SVMHead, keep_freed_memory

    keep_freed_memory()
    data, ours, ratios = omniglot(folder, "train"), SVMHead(), []
    print_header("episode", "layer", "ms", "error of logits", "of gradient", "times ours")
    for ways, shots in SHAPES:
        if not wanted(name := f"{ways}-way-{shots}-shot"):
            continue
        episodes = _episodes(data, ways, shots)
        reference = _pass(ours, *episodes)
        _check_ours(ours, episodes, *reference)
        seconds, right = best_of(partial(_pass, ours, *episodes), 30, 0.5), []
        print_row(name, "widemargin", figure(1e3 * seconds), "", "", "")
        for peer, prepare in peers().items():
            layer = partial(_through, prepare(_EPISODES, ways * shots, ways, ours.C), ours)
            began = time.perf_counter()
            answers = _pass(layer, *episodes)
            theirs = time.perf_counter() - began
            if theirs < 1:
                theirs = min(theirs, best_of(partial(_pass, layer, *episodes), 30, 0.5))
            errors = [
                float((a - b).norm() / b.norm()) for a, b in zip(answers, reference, strict=True)
            ]
            if accurate := errors[0] < _LOGIT_ERROR and errors[1] < _GRADIENT_ERROR:
                right.append(theirs / seconds)
            verdict = f"{theirs / seconds:.1f}" if accurate else "wrong"
            print_row(name, peer, figure(1e3 * theirs), *(f"{e:.0e}" for e in errors), verdict)
        ratios += [min(right)] if right else []
    if ratios:
        print_mean("Against the fastest layer that is right", ratios)


def step(folder, wanted):
    """A whole Conv-4 training step with each head: the median, with the heads taking turns."""
    import torch

    from widemargin.fewshot import Batches, Conv4, Episodic, keep_freed_memory
    from widemargin.fewshot.heads.modules import HEADS

    keep_freed_memory()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = Batches(omniglot(folder, "train"), device=device)
    shapes = {"default": {}, "metaoptnet": {"tasks": 8, "ways": 5, "shots": 5, "queries": 6}}
    print_header(f"batch, on {device}", *(f"{name}, ms" for name in HEADS), "svm / proto")
    for name, shape in shapes.items():
        if wanted(name):
            learners = [Episodic(Conv4(1), kind(), **shape).to(device) for kind in HEADS.values()]
            optimisers, times = [learner.optimiser() for learner in learners], []
            for _ in range(20):
                for learner, optimiser in zip(learners, optimisers, strict=True):
                    began = time.perf_counter()
                    optimiser.zero_grad()
                    learner.loss(batches).backward()
                    optimiser.step()
                    getattr(torch, device).synchronize()
                    times.append(time.perf_counter() - began)
            median = np.median(np.reshape(times, (-1, len(HEADS))), axis=0)
            print_row(name, *map(figure, 1e3 * median), f"{median[-1] / median[0]:.3f}")
