import os
import pickle

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from widemargin import SVC, load, save
from widemargin.io import model_file


@pytest.fixture
def saved(tmp_path, iris):
    save(SVC().fit(*iris), tmp_path / "model.wm")
    return tmp_path / "model.wm"


@pytest.mark.parametrize(
    "form", [np.asarray, sp.csr_matrix, lambda X: pd.DataFrame(X, columns=list("abcd"))]
)
@pytest.mark.parametrize(
    "names", [np.arange(3), np.array(["é", "=b", "c"]), np.array(["x", "y", "z"], object)]
)
def test_a_model_comes_back_whole(tmp_path, iris, form, names):
    X, y = form(iris[0]), names[iris[1]]
    model = SVC(probability=True, class_weight={names[0]: 2}, random_state=np.random.RandomState(0))
    save(model.fit(X, y), tmp_path / "model.wm")
    loaded = load(tmp_path / "model.wm")
    assert loaded.__getstate__().keys() == model.__getstate__().keys()
    assert (loaded.class_weight, loaded.kkt_violation_) == (
        model.class_weight,
        model.kkt_violation_,
    )
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_a_pipeline_with_a_scaler(tmp_path, raw_cancer):
    X, y = raw_cancer
    pipeline = make_pipeline(StandardScaler(), SVC()).fit(X, y)
    save(pipeline, tmp_path / "model.wm")
    loaded = load(tmp_path / "model.wm")
    np.testing.assert_array_equal(loaded.decision_function(X), pipeline.decision_function(X))


def test_truncated_or_altered_files_are_refused(saved):
    whole = saved.read_bytes()
    for damaged in (whole[:100], whole[:-1], whole[:-1] + b"\x55", whole.replace(b"rbf", b"rbg")):
        saved.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            load(saved)


@pytest.mark.parametrize(
    "data",
    [b"", b"1 1:1\n", pickle.dumps([1]), safetensors.numpy.save({"w": np.ones(2)})],
    ids=range(4),
)
def test_foreign_files_are_refused(saved, data):
    saved.write_bytes(data)
    with pytest.raises(ValueError, match="not a widemargin model"):
        load(saved)


def test_a_newer_file_says_to_upgrade(saved, iris, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT", model_file.FORMAT + 1)
        save(SVC().fit(*iris), saved)
    with pytest.raises(ValueError, match="Upgrade widemargin"):
        load(saved)


def test_a_scaler_from_a_newer_scikit_learn(tmp_path, iris, monkeypatch):
    pipeline, path = make_pipeline(StandardScaler(), SVC()).fit(*iris), tmp_path / "model.wm"
    known = pipeline[0].get_params()
    for value in (False, None):
        monkeypatch.setattr(pipeline[0], "get_params", lambda deep, v=value: known | {"clip": v})
        save(pipeline, path)
        np.testing.assert_array_equal(load(path).predict(iris[0]), pipeline.predict(iris[0]))
    monkeypatch.setattr(pipeline[0], "get_params", lambda deep: known | {"clip": True})
    save(pipeline, path)
    with pytest.raises(ValueError, match=r"clip=True, from a newer scikit-learn. Upgrade"):
        load(path)


def test_a_save_that_fails_leaves_the_old_file(saved, iris, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    with pytest.raises(TypeError, match="callable kernel"):
        save(SVC(kernel=lambda A, B: A @ B.T).fit(*iris), saved)
    with pytest.raises(NotFittedError):
        save(SVC(), saved)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save(SVC(C=2).fit(*iris), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
