import copy
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector as as_vector
from torch.utils.checkpoint import checkpoint

from widemargin import fewshot
from widemargin.fewshot import MAML, Batches, Dataset, Episodic, Reptile, evaluate, train
from widemargin.fewshot.data.batches import as_tensor
from widemargin.fewshot.heads.modules import HEADS
from widemargin.fewshot.learners.methods import METHODS
from widemargin.fewshot.learners.reptile import filter_distance
from widemargin.fewshot.learners.training import seeded

SMALL = {"ways": 3, "tasks": 2}


def state(module):
    return copy.deepcopy(module.state_dict())


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.fixture(scope="module")
def buried():
    """Classes differ in 4 features out of 20, and the others are loud: train, and new classes."""
    random = np.random.default_rng(0)
    X = random.normal(size=(70, 12, 20)) * np.where(np.arange(20) < 4, 0.1, 1.5)
    X[..., :4] += random.normal(size=(70, 1, 4))
    return [
        Dataset.from_arrays(part.reshape(-1, 20), np.arange(len(part)).repeat(12))
        for part in (X[:60], X[60:])
    ]


def learner_of(method, *first):
    kind, _, settings = METHODS[method]
    with seeded(0):
        extractor = nn.Sequential(*first, nn.Linear(20, 8), nn.BatchNorm1d(8))
        if kind is Episodic:
            return Episodic(extractor, HEADS[method](), ways=20, rate=0.1)
        if kind is fewshot.Classical:
            return kind(extractor, 8, 60, ways=20, rate=0.1, **settings)
        return kind(nn.Sequential(extractor, nn.Linear(8, 5)), extractor, rate=0.1, **settings)


@pytest.mark.parametrize("method", METHODS)
def test_every_learner_gets_better_on_new_classes(method, buried):
    learner, episodes = learner_of(method), buried[1].episodes(20, 5, 2, 10)
    before = evaluate(learner, buried[1], episodes)
    train(learner, buried[0], 60)
    gain = evaluate(learner, buried[1], episodes) - before
    assert gain.mean - gain.interval > 0.1


class Awkward(nn.Module):
    """Has a frozen weight, an unused one, and a buffer that counts calls."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(20, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))
        self.layers[0].bias.requires_grad_(False)
        self.unused = nn.Linear(2, 2)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, examples):
        self.calls += 1
        return self.layers(examples.to(self.calls.dtype))


def test_maml_has_the_true_gradient_and_first_order_maml_does_not(buried):
    def loss(learner):
        with seeded(1):
            return learner.loss(Batches(buried[0]))

    with seeded(0):
        model = Awkward().double()
    second, first = (MAML(model, inner_steps=2, first_order=f, **SMALL) for f in (False, True))
    weight = model.layers[0].weight
    exact, rough = (
        torch.autograd.grad(loss(each), weight)[0][0, 0].item() for each in (second, first)
    )
    values = []
    for change in (1e-6, -2e-6):
        weight.data[0, 0] += change
        values.append(loss(second).item())
    assert exact == pytest.approx((values[0] - values[1]) / 2e-6, rel=1e-5)
    assert rough != pytest.approx(exact, rel=1e-2)


class OnTokens(nn.Module):
    """Reads 20 features as 5 tokens of 4, and passes them through `use(layer, tokens)`."""

    def __init__(self, layer, use=lambda layer, tokens: layer(tokens)):
        super().__init__()
        self.first, self.layer, self.use, self.last = nn.Linear(4, 4), layer, use, nn.Linear(20, 3)

    def forward(self, examples):
        tokens = self.first(examples.double().view(-1, 5, 4))
        return self.last(self.use(self.layer, tokens).flatten(1))


FUSED = {
    "transformer": lambda: OnTokens(nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)),
    "attention": lambda: OnTokens(
        None, lambda _, x: nn.functional.scaled_dot_product_attention(*[x[:, None]] * 3)
    ),
    "lstm": lambda: OnTokens(nn.LSTM(4, 4, batch_first=True), lambda layer, x: layer(x)[0]),
    "hardsigmoid": lambda: OnTokens(nn.Hardsigmoid()),
    "weight norm": lambda: OnTokens(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))),
    "distances": lambda: OnTokens(nn.Linear(4, 4), lambda layer, x: torch.cdist(x, layer.weight)),
}


@pytest.mark.parametrize("name", FUSED)
def test_maml_has_the_true_gradient_through_fused_operations(name, buried):
    def loss():
        with seeded(1):
            return learner.loss(Batches(buried[0]))

    with seeded(0):
        learner = MAML(FUSED[name]().double(), inner_steps=2, inner_rate=0.5, tasks=1, ways=3)
    X = as_tensor(buried[1].examples[:6])
    torch.testing.assert_close(learner._run({}, X), learner.model(X))
    weight = learner.model.first.weight
    exact, values = torch.autograd.grad(loss(), weight)[0].sum().item(), []
    for change in (1e-6, -2e-6):
        weight.data += change
        values.append(loss().item())
    assert exact == pytest.approx((values[0] - values[1]) / 2e-6, rel=1e-6)


def test_adaptation_refuses_to_recompute_activations_with_the_wrong_weights(buried):
    model = OnTokens(nn.Linear(4, 4), partial(checkpoint, use_reentrant=False)).double()
    with pytest.raises(RuntimeError, match="Turn it off for MAML and Reptile"):
        train(Reptile(model, **SMALL), buried[0], 1)


@pytest.mark.parametrize("transductive", [False, True])
def test_adaptation_never_answers_a_class_without_examples(transductive, buried):
    model, X = nn.Linear(20, 4), as_tensor(buried[1].examples)
    model.bias.data[1] = 100
    logits = MAML(model).classify(X[:4], torch.tensor([0, 2, 0, 2]), X, transductive)
    assert not logits.softmax(1)[:, [1, 3]].any()


FREEZE = {
    "weights": lambda part: part.requires_grad_(False),
    "weights and mode": lambda part: part.requires_grad_(False).eval(),
    "mode": lambda part: part.eval(),
}


@pytest.mark.parametrize("freeze", FREEZE)
@pytest.mark.parametrize("method", ["svm", "classical", "maml", "reptile"])
def test_a_frozen_part_computes_what_it_did_before_training(method, freeze, buried):
    part = nn.Sequential(nn.BatchNorm1d(20, affine=False), nn.Dropout(), nn.BatchNorm1d(20))
    part[0].running_mean += 2
    before, seen = copy.deepcopy(part).eval(), []
    learner = learner_of(method, FREEZE[freeze](part))
    part[1].register_forward_hook(lambda _, __, output: seen.append(output))
    part.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for _ in range(2):  # the first run leaves everything in evaluation mode
        train(learner, buried[0], 1)
    assert all(map(torch.equal, before.buffers(), part.buffers()))
    torch.testing.assert_close(seen[1], (seen[0] - 2) / (1 + 1e-5) ** 0.5)
    assert torch.equal(part[2].weight, before[2].weight) == (freeze != "mode")
    assert learner.extractor[-1].running_mean.all()


def test_reptile_moves_to_the_mean_of_ordinary_training_runs(buried):
    with seeded(0):
        model = nn.Linear(20, 3)
    learner, finished = Reptile(model, plain=True, inner_steps=3, shots=2, **SMALL), []
    with seeded(1):
        tasks = learner.draw(Batches(buried[0])).examples
    for task in tasks:
        finished.append(copy.deepcopy(model))
        optimiser = torch.optim.SGD(finished[-1].parameters(), learner.inner_rate)
        for batch in task.split(2, 1):
            optimiser.zero_grad()
            logits = finished[-1](batch.flatten(0, 1))
            cross_entropy(logits, torch.tensor([0, 0, 1, 1, 2, 2])).backward()
            optimiser.step()
    with seeded(1):
        learner.loss(Batches(buried[0])).backward()
    learner.optimiser().step()
    torch.testing.assert_close(model.weight, (finished[0].weight + finished[1].weight) / 2)


def test_consensus_reaches_the_minimum_that_lbfgs_finds_for_its_objective(buried):
    with seeded(0):
        model = nn.Linear(20, 3).double()
    X, labels = as_tensor(buried[1].examples[::7][:6]).double() / 3, torch.arange(6) % 3
    learner = fewshot.Consensus(model, gamma=2.0, inner_rate=0.3, test_steps=60).eval()
    own = copy.deepcopy(model)
    optimiser = torch.optim.LBFGS(own.parameters(), max_iter=100, tolerance_change=0)

    def distance():
        return (as_vector(own.parameters()) - as_vector(model.parameters()).detach()).norm()

    def objective():
        optimiser.zero_grad()
        (value := cross_entropy(own(X), labels) + 2.0 / 2 * distance() ** 2).backward()
        return value

    optimiser.step(objective)
    weights = learner.adapt(X, labels)
    torch.testing.assert_close(weights["weight"], own.weight, atol=1e-6, rtol=0)
    relative = distance() / as_vector(model.parameters()).norm()
    assert learner.moved(weights).item() == pytest.approx(relative.item(), rel=1e-4)


def test_consensus_is_reptile_at_gamma_zero_and_moves_less_above(buried):
    episodes, results = buried[1].episodes(2, 3, 1, 1), []
    for kind in (Reptile, *(partial(fewshot.Consensus, gamma=gamma) for gamma in (0, 10))):
        with seeded(0):
            learner = kind(nn.Linear(20, 3), **SMALL)
        train(learner, buried[0], 2)
        results.append(evaluate(learner, buried[1], episodes).moved)
    np.testing.assert_array_equal(results[0], results[1])
    assert (results[2] < results[0] / 2).all()


def test_a_head_that_is_reset_is_adapted_but_never_learned(buried):
    extractor, head = nn.Linear(20, 4), nn.Linear(4, 3)
    learner = MAML(nn.Sequential(extractor, head), extractor, reset_head=True, **SMALL)
    before = state(extractor), state(head)
    train(learner, buried[0], 2)
    assert (same(before[0], state(extractor)), same(before[1], state(head))) == (False, True)
    adapted = learner.adapt(as_tensor(buried[1].examples[:3]), torch.arange(3))
    assert not torch.equal(adapted["1.weight"], head.weight)


def test_weight_clustering_keeps_the_tasks_together(buried, monkeypatch):
    def spread(strength):
        distances = []

        def watched(*given):
            distances.append(filter_distance(*given))
            return distances[-1]

        monkeypatch.setattr("widemargin.fewshot.learners.reptile.filter_distance", watched)
        with seeded(0):
            Reptile(nn.Linear(20, 3), clustering=strength, **SMALL).loss(Batches(buried[0]))
        return distances[-1]

    assert spread(1.0) < 0.5 * spread(1e-9)
    centre = {"weight": torch.tensor([[3.0, 4.0], [0.0, 1.0]]), "bias": torch.ones(2)}
    assert filter_distance({k: 2 * v for k, v in centre.items()}, centre) == 2


@pytest.mark.parametrize("kind", [MAML, Reptile])
def test_adaptation_is_inductive_and_changes_nothing(kind, buried):
    with seeded(0):
        learner = kind(Awkward(), **SMALL)
    train(learner, buried[0], 2)
    before, X, labels = state(learner), as_tensor(buried[1].examples[::7]), torch.arange(6) % 3
    with torch.no_grad():
        together = learner.classify(X[:6], labels, X)
        torch.testing.assert_close(learner.classify(X[:6], labels, X[8:9]), together[8:9])
        as_a_batch = learner.classify(X[:6], labels, X[:6], transductive=True)
        torch.testing.assert_close(as_a_batch, together[:6])  # so the statistics are the support's
        assert not torch.allclose(learner.classify(X[:6], labels, X, transductive=True), together)
    evaluate(learner.train(), buried[1], buried[1].episodes(2, 2, 1, 2))
    assert same(before, learner.state_dict())
    assert learner.model.layers.training
    with pytest.raises(ValueError, match="3 outputs, too few"):
        evaluate(learner, buried[1], buried[1].episodes(2, 4, 1, 2))


def test_intervals_are_those_of_a_paired_t_test(buried):
    episodes = buried[1].episodes(50, 5, 3, 5)
    proto, svm = (
        evaluate(nn.Identity(), buried[1], episodes, head=head)
        for head in (fewshot.ProtoHead(), fewshot.SVMHead())
    )
    gain, expected = svm - proto, stats.ttest_rel(svm.by_episode, proto.by_episode)
    np.testing.assert_allclose(
        [gain.mean - gain.interval, gain.mean + gain.interval], expected.confidence_interval()
    )
    with pytest.raises(ValueError, match="same episodes"):
        svm - evaluate(nn.Identity(), buried[1], buried[1].episodes(50, 5, 3, 5, seed=1))


@pytest.mark.parametrize("method", ["svm", "classical-hv", "maml", "reptile-wc"])
def test_one_seed_fixes_everything_and_the_file_holds_it(method, drawings, tmp_path):
    outside = torch.get_rng_state()
    first, again, other = (
        fewshot.train_method(method, drawings, 1, seed=seed, settings={"ways": 2})
        for seed in (1, 1, 2)
    )
    first.save(tmp_path / "learner")
    loaded = fewshot.Trained.load(tmp_path / "learner").learner
    assert same(loaded.state_dict(), again.learner.state_dict())
    assert not same(loaded.state_dict(), other.learner.state_dict())
    assert torch.equal(outside, torch.get_rng_state())


def test_a_stopped_run_resumes_to_the_same_weights(buried, tmp_path):
    whole, stopped, resumed = (learner_of("ridge") for _ in range(3))
    expected = train(whole, buried[0], 30)
    calls = []

    def count(*_):
        calls.append(None)
        if len(calls) == 25:
            raise KeyboardInterrupt

    for learner in (stopped, resumed):
        learner.head.register_forward_hook(count)
    saving = {"checkpoint": tmp_path / "run", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        train(stopped, buried[0], 30, **saving)
    with pytest.raises(ValueError, match="other settings or data"):
        train(learner_of("ridge"), buried[0], 30, seed=1, **saving)
    assert train(resumed, buried[0], 30, **saving) == expected
    assert len(calls) == 25 + 10
    assert same(whole.state_dict(), resumed.state_dict())


@pytest.mark.parametrize("steps", [20, 25])
def test_a_finished_run_leaves_nothing_for_the_next_to_resume(steps, buried, tmp_path):
    first, second, alone = (learner_of("proto") for _ in range(3))
    for learner in (second, alone):
        learner.extractor[0].weight.data *= -1
    for learner in (first, second):
        train(learner, buried[0], steps, checkpoint=tmp_path / "run", checkpoint_seconds=0)
    train(alone, buried[0], steps)
    assert same(second.state_dict(), alone.state_dict())
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_does_not_replace_frozen_weights(buried, tmp_path):
    first, second = (learner_of("proto", nn.PReLU(20, a).requires_grad_(False)) for a in (0, 1))
    saving = {"checkpoint": tmp_path / "run", "checkpoint_seconds": 0}
    train(first, buried[0], 11, keep_checkpoint=True, **saving)
    with pytest.raises(ValueError, match="other starting weights"):
        train(second, buried[0], 11, **saving)


def test_resnet_trains_on_photos_in_mixed_precision(drawings):
    photos = Dataset.from_arrays(drawings.examples.repeat(3, 3), drawings.labels)
    with seeded(0):
        learner = Episodic(fewshot.ResNet12(3, (4, 4, 4, 8)), fewshot.SVMHead(), ways=3)
    before, kinds = state(learner), set()
    learner.extractor.layers[0][0].body[0].register_forward_hook(lambda *a: kinds.add(a[2].dtype))
    assert np.isfinite(train(learner, photos, 2, mixed_precision=True)).all()
    assert torch.bfloat16 in kinds
    assert not any(torch.equal(before[name], now) for name, now in learner.named_parameters())


def test_the_backbones_have_their_published_sizes():
    with torch.device("meta"):
        small, large = fewshot.Conv4(), fewshot.ResNet12()
        assert small(torch.empty(2, 3, 84, 84)).shape == (2, 1600)
        assert small(torch.empty(2, 3, 28, 28)).shape == (2, 256)
    assert round(sum(each.numel() for each in large.parameters()), -5) == 12_400_000


def test_drawings_turn_by_class_and_keep_their_labels():
    corner = np.zeros((6, 16, 16, 1), np.uint8)
    corner[:, 2:6, 2:6] = 255
    with seeded(0):
        examples, classes = Batches(Dataset.from_arrays(corner, [0, 1] * 3)).draw(20, 2, 1, 2)
    quadrants = nn.functional.avg_pool2d(examples.flatten(0, 2), 8).flatten(1).argmax(1)
    pairs = set(zip((classes % 4).repeat_interleave(3).tolist(), quadrants.tolist(), strict=True))
    assert len(pairs) == len({quadrant for _, quadrant in pairs}) == 4


WORKER = """
import os, numpy as np, torch
from widemargin import fewshot
data = fewshot.Dataset.from_arrays(np.load("X.npy"), np.load("y.npy"))
rank = int(os.environ["RANK"])
torch.manual_seed(rank)
learner = fewshot.Episodic(torch.nn.Linear(20, 4), fewshot.ProtoHead())
losses = fewshot.train(learner, data, 3)
np.savez(f"{rank}.npz", losses=losses, weight=learner.extractor.weight.detach())
"""


def test_two_processes_average_their_own_batches(buried, tmp_path):
    np.save(tmp_path / "X.npy", buried[0].examples)
    np.save(tmp_path / "y.npy", buried[0].labels)
    (tmp_path / "worker.py").write_text(WORKER)
    launch = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "worker.py"]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch], cwd=tmp_path, check=True
    )
    first, second = (dict(np.load(tmp_path / f"{rank}.npz")) for rank in range(2))
    np.testing.assert_array_equal(first["weight"], second["weight"])
    torch.manual_seed(0)
    learner, own = Episodic(nn.Linear(20, 4), fewshot.ProtoHead()), []
    for rank in range(2):
        with seeded(0, 1, rank):
            own.append(learner.loss(Batches(buried[0])).item())
    assert own[0] != own[1]
    assert first["losses"][0] == pytest.approx(np.mean(own))


@pytest.mark.parametrize(
    ("augment", "settings", "strength"),
    [("drawing", None, 1.0), ("photo", None, 0.05), ("drawing", {"strength": 0.3}, 0.3)],
)
def test_a_regularisers_strength_follows_the_kind_of_image(drawings, augment, settings, strength):
    trained = fewshot.train_method("classical-fc", drawings, 1, settings=settings, augment=augment)
    assert trained.learner.strength == trained.recipe.build().strength == strength
