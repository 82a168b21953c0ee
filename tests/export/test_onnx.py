"""Estimators and pipelines in ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import scipy.sparse as sp
from sklearn import preprocessing, svm
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

import widemargin
from widemargin import SVC, SVR, ExportError, LinearSVC, LocalSVC, LocalSVR, to_onnx
from widemargin.export.onnx.estimators import answers
from widemargin.export.onnx.scalers import SCALERS
from widemargin.io.model_file import _CLASSES, _class
from widemargin.kernels.catalogue import KERNELS, ON_FEATURES
from widemargin.tables.preparing.file_model import FileModel

RANDOM = np.random.default_rng(0)
DENSE = RANDOM.random((160, 5)) * [1, 1, 3, 1, 0]
DENSE[:, 3] = DENSE[:, 3].round() + 0.5 * (np.arange(160) > 140)  # two values, in training
SPARSE = sp.hstack([DENSE, sp.random_array((160, 600), density=0.02, rng=0)], "csr")
CLASSES, QUANTITY = (DENSE[:, 0] * 3 + RANDOM.random(160) * 2).astype(int), DENSE[:, 1] ** 2
FIT = slice(120)


@pytest.mark.parametrize("X", [DENSE, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", ON_FEATURES)
def test_every_kernel(kernel, X, exported):
    model = SVR(kernel=kernel, gamma=0.3, coef0=-0.5, C=30, epsilon=0.01)
    exported(model.fit(X[FIT], QUANTITY[FIT]), X)


@pytest.mark.parametrize("classes", [2, 3])
def test_rows_nearer_the_boundary_than_float32_can_tell(classes, exported):
    model = SVC(C=1000, gamma=0.5).fit(DENSE, CLASSES % classes)
    first, second = DENSE[:80], DENSE[80:]
    for _ in range(26):
        middle = (first + second) / 2
        is_same = (model.predict(middle) == model.predict(first))[:, None]
        first, second = np.where(is_same, middle, first), np.where(is_same, second, middle)
    exported(model, np.r_[first, second, DENSE * 1e30])


def test_a_precomputed_kernel(exported):
    K = rbf_kernel(DENSE, DENSE[FIT])
    exported(SVC(kernel="precomputed", probability=True).fit(K[FIT], CLASSES[FIT]), K)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True),
        SVC(kernel="linear", break_ties=True),
        widemargin.NuSVC(nu=0.1, gamma=30),
        widemargin.BudgetSVC(budget=40),
        widemargin.SVCCV([1], [1], probability=True),
        LinearSVC(),
        LinearSVC(probability=True),
    ],
    ids=repr,
)
def test_classifiers(model, classes, exported):
    exported(model.fit(DENSE[FIT], CLASSES[FIT] % classes), DENSE)


@pytest.mark.parametrize(
    "model",
    [
        widemargin.NuSVR(),
        SVR(epsilon=10),
        widemargin.SVRCV([1], [1]),
        widemargin.OneClassSVM(),
        widemargin.LinearSVR(),
    ],
    ids=repr,
)
def test_other_estimators(model, exported):
    exported(model.fit(DENSE[FIT], QUANTITY[FIT]), DENSE[120:])


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (LocalSVC(cell_size=12, overlap=0.2, probability=True, kernel="matern12"), DENSE),
        (LocalSVC(cell_size=30, kernel="linear", break_ties=True), DENSE),
        (LocalSVC(cell_size=1000), DENSE),
        (LocalSVR(cell_size=12, epsilon=1, kernel="laplacian", gamma=[1, 2, 0, 1, 3.0]), DENSE),
        (LocalSVR(cell_size=60, overlap=2), SPARSE),
    ],
)
def test_local_models(model, X, exported):
    exported(model.fit(X[FIT], (DENSE[FIT, 2] ** 2 / 2).astype(int)), X)


@pytest.mark.parametrize("kernel", ["poly", "matern32", "chi2"])
def test_a_gamma_for_each_feature(kernel, exported):
    exported(SVR(kernel=kernel, gamma=[1, 2, 0, 0.1, 3]).fit(DENSE[FIT], QUANTITY[FIT]), DENSE)


@pytest.mark.parametrize("model", [SVC(probability=True), LinearSVC(probability=True)], ids=repr)
def test_a_class_without_weight(model, exported):
    exported(model.fit(DENSE, CLASSES, CLASSES != 1), DENSE)


@pytest.mark.parametrize("labels", [["é", "b"], [True, False], [0.0, 2.0], np.uint8([7, 3])])
def test_classes_keep_their_type(labels, exported):
    model = SVC().fit(DENSE, np.array(labels)[CLASSES % 2])
    notes = exported(model, DENSE).get_modelmeta().custom_metadata_map
    assert json.loads(notes["classes"]) == sorted(labels)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_columns_that_are_far_out_keep_their_digits(kernel, exported):
    X = DENSE + np.array([1e6, 0, 0, 0, 0])
    X[::9, 3] += 1e7 * (kernel == "rbf")
    exported(SVR(kernel=kernel, gamma=1.0).fit(X, QUANTITY), X)


@pytest.mark.parametrize("columns", [1, 5])
def test_every_scaler(columns, exported):
    X, options = DENSE[:, :columns], [preprocessing.MinMaxScaler((1, 2), clip=True), "passthrough"]
    for step in [kind() for kind in SCALERS] + options + [preprocessing.Normalizer("max")]:
        exported(make_pipeline(step, widemargin.LinearSVR()).fit(X[FIT], QUANTITY[FIT]), X * 2)


def test_a_scaler_before_a_kernel_that_takes_no_negative_values(exported, raw_cancer):
    X, y = raw_cancer[0][:40, :29], raw_cancer[1][:40]
    session = exported(make_pipeline(preprocessing.MinMaxScaler(), SVC(kernel="chi2")).fit(X, y), X)
    with pytest.raises(Exception, match="takes no negative values"):
        session.run(None, {"X": -X})


def test_a_model_of_libsvm_text(exported):
    X = SPARSE.toarray() + np.eye(1, 605) * 50
    X[3, 0] = -9999
    exported(FileModel(SVR()).fit(X, QUANTITY * 100), X)
    exported(FileModel(SVR(), ranks=True).fit(X[FIT], QUANTITY[FIT]), np.r_[X, -X, X * 3])
    exported(FileModel(SVC(probability=True, class_weight="balanced")).fit(X, CLASSES), X)


@pytest.mark.parametrize("positive", [0, 1])
def test_a_threshold(positive, exported):
    model = FileModel(SVC(probability=True, class_weight="balanced")).fit(DENSE, CLASSES // 3)
    model.positive_, model.threshold_ = positive, 0.2
    exported(model, DENSE)


def test_sharpened_probabilities(exported):
    model = FileModel(SVC(probability=True, class_weight="balanced")).fit(DENSE, CLASSES)
    model.power_ = 2.3
    exported(model, DENSE)


def test_a_libsvm_model_settles_ties_in_its_own_order(tmp_path, exported):
    widemargin.save_libsvm(SVC(gamma=30).fit(DENSE, CLASSES), path := tmp_path / "model")
    path.write_text(path.read_text().replace("label 0 1 2 3 4", "label 4 2 0 3 1"))
    exported(widemargin.load(path), RANDOM.random((3000, 4)))


@pytest.mark.parametrize("X", [np.eye(4), np.zeros((4, 2))], ids=["flags", "zeros"])
@pytest.mark.parametrize("kernel", ["laplacian", "matern12", "linear"])
def test_vectors_with_no_graded_column(kernel, X, exported):
    exported(SVR(kernel=kernel).fit(X, [0, 1, 2, 4]), X + 0.3)


def test_any_number_of_rows_but_no_nan(exported):
    model = SVC(probability=True).fit(DENSE, CLASSES)
    onnx.checker.check_model(to_onnx(model), full_check=True)
    session = exported(model, RANDOM.random((60_001, 5)))
    assert [each.shape for each in session.run(None, {"X": DENSE[:0]})] == [(0,), (0, 5)]
    with pytest.raises(Exception, match="X holds NaN or infinity"):
        session.run(None, {"X": DENSE * np.nan})


def test_refusals_name_their_cause(monkeypatch):
    for model, cause in [
        (SVC(kernel=rbf_kernel), "callable kernel"),
        (make_pipeline(PCA(), SVC()), "PCA"),
        (svm.SVC(), "from_sklearn"),
        (widemargin.SVCCV([1], [1], refit=False), "refit=False"),
    ]:
        with pytest.raises(ExportError, match=cause):
            to_onnx(model.fit(DENSE, CLASSES))
    monkeypatch.setattr(SVR, "predict", lambda self, X: X[:, 0])
    with pytest.raises(ExportError, match="cannot be exported exactly"):
        to_onnx(SVR().fit(DENSE, QUANTITY))


def test_whatever_can_be_saved_is_exported_or_refused_by_name():
    assert set(KERNELS) == {*ON_FEATURES, "precomputed"}  # which the tests above cover
    searches = [name for name in _CLASSES if name.endswith("CV")]
    for name in _CLASSES.keys() - {"FewShotClassifier", "TableEncoder", *searches}:
        kind = _class(name)
        assert kind in SCALERS or answers.dispatch(kind) is not answers.dispatch(object), name


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("io/formats/*/*.wm")), ids=lambda path: path.stem
)
def test_released_model_files(path):
    if path.stem == "few_shot":
        with pytest.raises(ExportError, match="FewShotClassifier"):
            to_onnx(widemargin.load(path))
    else:
        assert to_onnx(widemargin.load(path)).graph.output[0].name == "prediction"
