"""Gradient boosting as a careful user tunes it: 12 settings, five folds, and early stopping.

Run as `python -m benchmarks.boosting_peers PEER TASK TRAIN TEST`, it prints the score on TEST.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV, KFold, ParameterGrid

GRID = {"learning_rate": [0.04, 0.1], "max_leaf_nodes": [6, 15, 31], "min_samples_leaf": [5, 20]}
ROUNDS, PATIENCE = 1000, 20
FOLDS = KFold(shuffle=True, random_state=0)


def histogram(X, y, regression, n_jobs):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    kind = HistGradientBoostingRegressor if regression else HistGradientBoostingClassifier
    model = kind(max_iter=ROUNDS, early_stopping=True, n_iter_no_change=PATIENCE, random_state=0)
    if not regression and np.bincount(y).min() < FOLDS.n_splits:  # too rare for a stratified split
        model.set_params(early_stopping=False, max_iter=100)
    return GridSearchCV(model, GRID, cv=FOLDS, n_jobs=n_jobs).fit(X, y).predict


def lightgbm(X, y, regression, n_jobs):
    import lightgbm as lgb

    classes = 0 if regression else y.max() + 1
    aim = {"objective": "multiclass", "num_class": classes}
    if classes <= 2:
        aim = {"objective": "binary" if classes else "l2"}
    tried = []
    for setting in ParameterGrid(GRID):
        setting |= aim | {"verbose": -1, "n_jobs": n_jobs}
        stop = lgb.early_stopping(PATIENCE, verbose=False)
        curves = lgb.cv(setting, lgb.Dataset(X, y), ROUNDS, FOLDS.split(X), callbacks=[stop])
        losses = next(curve for name, curve in curves.items() if name.endswith("mean"))
        tried.append((losses[-1], len(losses), setting))
    _, rounds, setting = min(tried, key=lambda each: each[0])
    predict = lgb.train(setting, lgb.Dataset(X, y), rounds).predict
    if regression:
        return predict
    return lambda X: predict(X).argmax(axis=1) if classes > 2 else predict(X) > 0.5


PEERS = {"HistGradientBoosting": histogram, "LightGBM": lightgbm}


def score(peer, regression, train, test, n_jobs=-1):
    X, count = pd.concat([train, test], ignore_index=True), len(train)
    y = X.pop("target").to_numpy()
    y = y if regression else pd.factorize(y)[0]
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    with warnings.catch_warnings(action="ignore"):
        predict = PEERS[peer](X[:count], y[:count], regression, n_jobs)
    return (r2_score if regression else accuracy_score)(y[count:], predict(X[count:]))


if __name__ == "__main__":
    peer, task, *files = sys.argv[1:]
    print(score(peer, task == "regression", *map(pd.read_csv, files)))
