"""The files of `widemargin export`, read by LIBSVM itself."""

import numpy as np
import pytest
from libsvm import svmutil
from sklearn import preprocessing
from sklearn.pipeline import make_pipeline

import widemargin
from widemargin import SVC, SVR, LinearSVC, LinearSVR
from widemargin.cli import main
from widemargin.tables.preparing.file_model import FileModel
from widemargin.tables.preparing.table_model import TableModel


def export(model, folder):
    widemargin.save(model, folder / "m.wm")
    with pytest.raises(SystemExit) as ending:
        main(["export", str(folder / "m.wm"), "-o", str(folder / "m.model")])
    return ending.value.code


@pytest.mark.parametrize(
    ("model", "is_scaled"),
    [
        (widemargin.SVCCV([1], [0.1]), False),
        (LinearSVC(), False),
        (FileModel(SVC(gamma=[1, 0, 2, 3, 1])), True),
        (FileModel(SVR()), True),
        (FileModel(LinearSVR(), scale=False), False),
        (make_pipeline(preprocessing.StandardScaler(), SVC(kernel="poly")), True),
    ],
)
@pytest.mark.parametrize("rows", [slice(50, None), slice(None)], ids=["two classes", "three"])
def test_libsvm_gives_the_same_answers(model, is_scaled, rows, iris, tmp_path):
    X, y = np.c_[iris[0], np.ones(150)][rows], iris[1][rows] * 10
    assert export(model.fit(X, y), tmp_path) == 0
    assert (tmp_path / "m.model.range").exists() == is_scaled
    X, seen = X + 0.1, X + 0.1
    if is_scaled:
        assert (tmp_path / "m.model.range").read_text().startswith("x\n0 1\n")
        indices, least, greatest = np.loadtxt(tmp_path / "m.model.range", skiprows=2).T
        columns, seen = indices.astype(int) - 1, np.zeros_like(X)
        seen[:, columns] = (X[:, columns] - least) / (greatest - least)
    found = svmutil.svm_predict([], seen, svmutil.svm_load_model(str(tmp_path / "m.model")), "-q")
    np.testing.assert_allclose(found[0], model.predict(X), atol=1e-9)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (TableModel(SVC()), "TableModel"),
        (widemargin.LocalSVC(), "LocalSVC"),
        (SVC(kernel="laplacian"), "laplacian"),
        (make_pipeline(preprocessing.Normalizer(), SVC()), "Normalizer"),
    ],
)
def test_what_they_cannot_hold_is_refused_by_name(model, cause, iris, tmp_path, capsys):
    assert export(model.fit(*iris), tmp_path) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "m.model").exists()
