"""A researcher's own modules, data sets, augmentation and watching of a run."""

import copy
import json

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from torch import nn
from torch.utils.data import TensorDataset

from widemargin import fewshot
from widemargin.fewshot import Batches, Dataset, Episodic, ProtoHead, evaluate, train
from widemargin.fewshot.learners.checkpoints import read_tensors, write_tensors
from widemargin.fewshot.learners.training import seeded

LABELS = torch.arange(6).repeat(5)
X = torch.eye(6)[LABELS] + 0.4 * torch.randn(30, 6, generator=torch.Generator().manual_seed(0))
DATA = Dataset.from_arrays(X, LABELS)


def small_learner():
    with seeded(0):
        return Episodic(nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4)), ProtoHead(), ways=3)


class Counted(torch.utils.data.Dataset):
    def __init__(self, inputs, targets):
        self.inputs, self.targets, self.reads = inputs, targets, 0

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, row):
        self.reads += 1
        return self.inputs[row], self.targets[row]


def test_a_torch_data_set_gives_what_its_arrays_give():
    lazy, stored, episodes = small_learner(), small_learner(), DATA.episodes(5, 3, 1, 2)
    source = TensorDataset(X, LABELS)
    assert train(lazy, source, 3) == train(stored, DATA, 3)
    assert not (
        evaluate(lazy, source, episodes) - evaluate(stored, DATA, episodes)
    ).by_episode.any()


def test_only_the_examples_that_are_drawn_are_read():
    source = Counted(X.repeat(100, 1), LABELS.repeat(100))
    data = Dataset.from_torch(source).select([*"024"])
    train(Episodic(nn.Linear(6, 4), ProtoHead(), ways=3), data, 2)
    assert source.reads == 2 + 2 * 3 * 3  # each data set looks at its first example


def test_tokens_stay_integers_and_a_function_augments_each_example():
    seen = []

    def augment(tokens):
        seen.append((tokens.dtype, tokens.shape))
        return tokens.flip(0)[:2]

    learner = Episodic(nn.Embedding(9, 3), ProtoHead(), ways=2)
    learner.extractor.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    train(learner, TensorDataset(torch.arange(4).repeat(30, 1), LABELS), 1, augment=augment)
    assert seen[:-1] == [(torch.int64, (4,))] * 6
    assert seen[-1].tolist() == [[3, 2]] * 6


def test_a_method_takes_pillow_images_and_leaves_out_a_small_class(drawings):
    rows = np.concatenate(
        [drawings.members[0][:3], drawings.members[1][:3], drawings.members[2][:1]]
    )
    source = Counted(
        [Image.fromarray(each[..., 0]) for each in drawings.examples[rows]], [*"aaabbbc"]
    )
    with pytest.warns(UserWarning, match="'c' has 1 examples"):
        trained = fewshot.train_method("proto", source, 1)
    assert (trained.recipe.names, trained.recipe.shape) == (("a", "b"), (16, 16, 1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dataset.from_arrays(np.zeros((2, 3, 16, 16), np.uint8), [0, 1]), "transpose"),
        (lambda: Dataset.from_arrays(np.zeros((2, 16, 16, 3)), [0, 1]), "Move the channels"),
        (lambda: Dataset.from_arrays(["a.png", "b.png"], [0, 1]), "must be numbers"),
        (lambda: Dataset.from_torch(TensorDataset(X)), "must be a pair"),
        (lambda: Dataset.from_torch(iter([])), "a length and indices"),
        (lambda: Dataset.from_torch([(X[0], 0), (X[:2], 1)]).examples[:], "makes them alike"),
        (lambda: fewshot.Conv4(3)(torch.zeros(2, 1, 16, 16)), r"takes \(count, 3,"),
        (lambda: fewshot.embed(nn.LSTM(6, 2), X), "picks out the features"),
        (lambda: fewshot.train_method("proto", DATA, 1), "take uint8 images"),
    ],
)
def test_a_wrong_layout_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_grey_photos_are_not_taken_for_drawings():
    grey = load_sample_image("china.jpg")[:416, :, 1]
    photos = grey.reshape(13, 32, 20, 32).swapaxes(1, 2).reshape(-1, 32, 32, 1)
    strokes = np.zeros_like(photos)
    strokes[:, 10:14] = 255
    for images, kind in ((photos, "photo"), (strokes, "drawing"), (255 - strokes, "drawing")):
        assert Batches(Dataset.from_arrays(images, np.arange(260) % 2)).augment == kind


def test_a_run_ends_with_the_weights_that_scored_best():
    learner, states, seen = small_learner(), [], []

    def score(learner):
        assert not learner.training
        states.append(copy.deepcopy(learner.state_dict()))
        return [0.2, 0.9, 0.5][len(states) - 1]

    losses = train(learner, DATA, 5, validation=score, validate_every=2, callback=seen.append)
    torch.testing.assert_close(learner.state_dict(), states[1])
    assert seen == list(zip(range(1, 6), losses, [None, 0.2, None, 0.9, 0.5], strict=True))
    assert losses == train(small_learner(), DATA, 5)  # so validation leaves training as it is


def test_the_best_weights_and_the_log_survive_an_interruption(tmp_path):
    def interrupt(progress):
        if progress.step == 4:
            raise KeyboardInterrupt

    def run(learner, scores, name, callback=None):
        files = {"checkpoint": tmp_path / "run", "checkpoint_seconds": 0, "log": tmp_path / name}
        scoring = {"validation": lambda _: scores.pop(0), "validate_every": 2}
        train(learner, DATA, 6, callback=callback, **files, **scoring)

    whole, stopped = small_learner(), small_learner()
    run(whole, [3, 2, 1], "whole.csv")
    with pytest.raises(KeyboardInterrupt):
        run(stopped, [3, 2], "stopped.csv", interrupt)
    run(stopped, [2, 1], "stopped.csv")
    torch.testing.assert_close(stopped.state_dict(), whole.state_dict())
    assert (tmp_path / "stopped.csv").read_text() == (tmp_path / "whole.csv").read_text()


def test_more_steps_draw_new_batches():
    learner, seen = Episodic(nn.Linear(6, 4), ProtoHead(), ways=3), []
    learner.extractor.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for _ in range(2):
        train(learner, DATA, 1)
    assert not torch.equal(*seen)


def test_a_log_never_replaces_another_file(tmp_path):
    (path := tmp_path / "results.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="not a log of training"):
        train(small_learner(), DATA, 1, log=path)
    assert path.read_text() == "a,b\n1,2\n"


def test_a_file_that_names_no_settings_keeps_those_it_was_trained_with(drawings, tmp_path):
    """Files of the first release have no more than these fields."""
    path = tmp_path / "maml.safetensors"
    fewshot.train_method("maml", drawings, 1, settings={"ways": 5, "queries": 1}).save(path)
    fields = {"method": "maml", "backbone": "conv4", "shape": [16, 16, 1], "outputs": 40}
    description = json.dumps(fields | {"names": drawings.names, "settings": {}})
    write_tensors(path, "learner", description, read_tensors(path, "learner")[1])
    learner = fewshot.Trained.load(path).learner
    assert (learner.ways, learner.test_steps, learner.test_rate) == (5, 10, None)
