"""`FewShotClassifier` with the user's own module and data set; and its commands."""

import csv
import io
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.utils import data

from widemargin import load, save
from widemargin.cli import main
from widemargin.fewshot import FewShotClassifier, read_folder
from widemargin.fewshot.photos import read_photo

QUICK = {"normalisation": "unit", "head": "lda", "regularisation": 1}


@pytest.fixture
def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv2d(1, 4, 3, 2), nn.BatchNorm2d(4), nn.Dropout(0.5))


class Watched(data.Dataset):
    """Counts its reads, and how many of its items are alive at once."""

    def __init__(self, drawings):
        self.drawings, self.reads, self.alive, self.most = drawings, 0, [], 0

    def __len__(self):
        return len(self.drawings.labels)

    def __getitem__(self, index):
        image = torch.tensor(self.drawings.examples[index]).permute(2, 0, 1) / 255
        self.alive = [each for each in self.alive if each() is not None] + [weakref.ref(image)]
        self.reads, self.most = self.reads + 1, max(self.most, len(self.alive))
        return image, torch.tensor(self.drawings.labels[index])


def test_a_data_set_is_read_once_and_lazily_and_the_module_is_left_alone(network, drawings):
    before = {name: each.clone() for name, each in network.state_dict().items()}
    model = FewShotClassifier(network, **QUICK).fit(dataset := Watched(drawings))
    assert (dataset.reads, model.labels_.tolist()) == (240, drawings.labels.tolist())
    assert dataset.most < 40
    assert network.training
    torch.testing.assert_close(network.state_dict(), before)
    expected = network.eval()(torch.stack([dataset[row][0] for row in range(240)])).flatten(1)
    np.testing.assert_allclose(model.features_, expected.detach(), atol=1e-6)
    assert model.score(dataset, drawings.labels) > 0.9


def test_arrays_photos_paths_and_streams_give_the_same_features(network, drawings, tmp_path):
    class Stream(data.IterableDataset):
        rest = iter(drawings.examples[:3])  # it cannot start again

        def __iter__(self):
            return self.rest

    model = FewShotClassifier(network.double(), **QUICK).fit(drawings.examples, drawings.labels)
    images = [Image.fromarray(each[..., 0]) for each in drawings.examples[:3]]
    images[0].save(tmp_path / "first.png")
    for given in ([tmp_path / "first.png", *images[1:]], drawings.examples[:3, ..., 0], Stream()):
        np.testing.assert_allclose(model.encode(given), model.features_[:3], atol=1e-6)


def test_an_augmentation_is_given_opened_photos(network, write_folder):
    paths, labels = read_folder(write_folder("few", {2: "two", 3: "three"}, 2))
    model = FewShotClassifier(network, **QUICK).fit(paths, labels, augment=ImageOps.mirror)
    mirrored = [np.asarray(read_photo(path).convert("L"))[:, ::-1] for path in paths]
    np.testing.assert_allclose(model.features_, model.encode(paths), atol=1e-6)
    np.testing.assert_allclose(model.views_[:, -1], model.encode(mirrored), atol=1e-6)


def test_tokens_of_any_length_keep_their_type():
    class Bag(nn.Embedding):
        def forward(self, tokens):
            return super().forward(tokens).mean(1)

    examples = [{"tokens": tokens} for tokens in ([0, 0], [0], [1, 1, 1], [1])]
    model = FewShotClassifier(Bag.from_pretrained(torch.eye(2)), **QUICK).fit(examples, [*"aabb"])
    assert model.predict([{"tokens": [1, 0, 1]}, {"tokens": [0, 0, 1]}]).tolist() == ["b", "a"]


def test_a_data_set_of_vectors_needs_no_encoder(iris):
    dataset = data.TensorDataset(*map(torch.tensor, iris))
    model = FewShotClassifier(head="lda").fit(dataset)
    assert (
        model.predict(dataset) == FewShotClassifier(head="lda").fit(*iris).predict(iris[0])
    ).all()


def test_the_module_is_saved_apart_and_must_not_change(network, drawings, tmp_path):
    model = FewShotClassifier(network, **QUICK).fit(drawings.examples, drawings.labels)
    expected = model.predict(drawings.examples)
    save(model.set_params(encoder=None), tmp_path / "model.wm")
    with pytest.raises(ValueError, match="needs its module"):
        (model := load(tmp_path / "model.wm")).predict(drawings.examples)
    assert (model.set_params(encoder=network).predict(drawings.examples) == expected).all()
    network(torch.ones(2, 1, 16, 16))  # in training, this moves the batch norm's statistics
    with pytest.raises(ValueError, match="have changed"):
        model.predict(drawings.examples)


@pytest.mark.parametrize(
    ("encoder", "labels", "message"),
    [
        (nn.Identity(), None, "Pass the labels"),
        (nn.Identity(), [0, 1], "4 images or texts, but 2 labels"),
        (nn.LSTM(3, 3), [0, 0, 1, 1], "got tuple"),
        (nn.Threshold(9, np.nan), [0, 0, 1, 1], "NaN"),
        (len, [0, 0, 1, 1], "a name, a path or a torch"),
    ],
)
def test_faults_are_named(encoder, labels, message):
    with pytest.raises(ValueError, match=message):
        FewShotClassifier(encoder).fit(data.TensorDataset(torch.ones(4, 3)), labels)


def test_the_commands_take_names_and_unlabelled_texts(tmp_path, monkeypatch, capsys):
    def run(line, status=0):
        with pytest.raises(SystemExit, match=str(status)):
            main(["fewshot", *line.split()])
        return "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    Path("new.txt").write_text("where is my package?\n\nreset the password\n")
    assert "by their names alone" in run("fit --class delivery --class login -o m.wm")
    rows = csv.DictReader(io.StringIO(run("predict m.wm new.txt")))
    assert [row["prediction"] for row in rows] == ["delivery", "", "login"]

    Path("few.csv").write_text(
        "text,label\nMy parcel has not arrived,delivery\nI forgot my password,login\n"
    )
    shown = run("fit few.csv -o m.wm --unlabelled new.txt --unknown other")
    assert "names too" in shown
    assert "from 2 unlabelled" in shown
    *_, row = csv.DictReader(io.StringIO(run("predict m.wm new.txt")))
    assert (row["best guess"], row["prediction"] == "other") == (
        "login",
        float(row["distance"]) > 1,
    )
    assert "No such file" in run("fit few.csv -o m.wm --unlabelled nwe", 1)
    assert "also an input" in run("fit few.csv -o new.txt --unlabelled new.txt", 1)
    assert "--class" in run("fit -o m.wm", 1)
