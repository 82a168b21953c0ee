import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin
from widemargin import ExportError, from_sklearn, to_sklearn

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
CASES = [
    ("SVC", {}),
    ("SVC", {"kernel": "linear", "decision_function_shape": "ovo"}),
    ("SVC", {"kernel": "poly", "degree": 2, "coef0": 1, "probability": True}),
    ("NuSVC", {"nu": 0.2, "break_ties": True}),
    ("SVR", {"kernel": "sigmoid", "gamma": 0.001}),
    ("NuSVR", {}),
    ("OneClassSVM", {"nu": 0.3}),
    ("LinearSVC", {}),
    ("LinearSVR", {"loss": "squared_epsilon_insensitive"}),
]


def assert_same(first, second, X):
    for method in ("predict", "decision_function", "score_samples", "predict_proba"):
        assert hasattr(first, method) == hasattr(second, method)
        if hasattr(first, method):
            tolerance = 5e-3 if method == "predict_proba" else 1e-9  # LIBSVM couples loosely
            answers = (getattr(each, method)(X) for each in (first, second))
            np.testing.assert_allclose(*answers, atol=tolerance)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix], ids=["dense", "sparse"])
@pytest.mark.parametrize("rows", [100, 150], ids=["two classes", "three"])
@pytest.mark.parametrize(("name", "settings"), CASES)
def test_both_ways_keep_the_answers(name, settings, rows, form, iris, tmp_path):
    X, y, new = form(iris[0][:rows]), iris[1][:rows], form(iris[0] + 0.03)
    ours = getattr(widemargin, name)(**settings).fit(X, y)
    converted = pickle.loads(pickle.dumps(to_sklearn(ours)))
    assert type(converted) is getattr(svm, name)
    assert_same(converted, ours, new)

    theirs = getattr(svm, name)(**settings).fit(X, y)
    public = {key for key in vars(theirs) if key.endswith("_") and key[0] != "_"}
    assert public <= vars(converted).keys()
    widemargin.save(from_sklearn(theirs), tmp_path / "model.wm")
    assert_same(widemargin.load(tmp_path / "model.wm"), theirs, new)


@pytest.mark.parametrize("kernel", ["precomputed", laplacian_kernel])
def test_supplied_kernels(kernel, iris):
    X, y = laplacian_kernel(iris[0]) if kernel == "precomputed" else iris[0], iris[1]
    ours, theirs = (library.SVC(kernel=kernel).fit(X, y) for library in (widemargin, svm))
    assert_same(to_sklearn(ours), ours, X)
    assert_same(from_sklearn(theirs), theirs, X)


def test_pipelines_searches_and_names_of_columns(iris):
    X, y = pd.DataFrame(iris[0], columns=list("abcd")), iris[1]
    ours = make_pipeline(StandardScaler(), widemargin.SVCCV([1, 4], [0.1])).fit(X, y)
    assert type(to_sklearn(ours)[-1]) is svm.SVC
    assert type(ours[-1]) is widemargin.SVCCV
    assert_same(to_sklearn(ours), ours, X)
    theirs = GridSearchCV(svm.SVC(), {"C": [1, 4]}).fit(X, y)
    assert_same(from_sklearn(theirs), theirs, X)
    with pytest.raises(ValueError, match="feature names"):
        from_sklearn(theirs).predict(X[list("dcba")])


def test_a_budget_becomes_its_price(iris):
    ours = widemargin.BudgetSVC(budget=10, tol=1e-6).fit(X := iris[0][50:], y := iris[1][50:])
    refitted = to_sklearn(ours).fit(X, y)
    np.testing.assert_allclose(refitted.decision_function(X), ours.decision_function(X), atol=1e-2)


def test_refusals(iris, monkeypatch):
    X, y = iris
    with pytest.raises(ExportError, match="no weight"):
        to_sklearn(widemargin.LinearSVC().fit(X, y, y > 0))
    for model in (
        widemargin.LocalSVC(),
        widemargin.SVC(kernel="chi2"),
        widemargin.SVC(gamma=[1] * 4),
    ):
        with pytest.raises(ExportError, match=r"LocalSVC|chi2|gamma for each"):
            to_sklearn(model.fit(X, y))
    with pytest.warns(UserWarning, match="no probabilities"):
        to_sklearn(widemargin.LinearSVC(probability=True).fit(X, y))
    with pytest.raises(TypeError, match="StandardScaler"):
        from_sklearn(StandardScaler().fit(X))
    with pytest.raises(ValueError, match="not fitted"):
        to_sklearn(widemargin.SVC())
    monkeypatch.setattr(svm.SVR, "predict", lambda self, X: self._renamed)
    with pytest.raises(ExportError, match="same answers"):
        to_sklearn(widemargin.SVR().fit(X, y))
