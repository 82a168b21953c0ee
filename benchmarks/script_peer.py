"""`train`, `predict` and `evaluate` as a user of scikit-learn and pandas would write them.

python script_peer.py COMMAND MODEL DATA
"""

import sys

import joblib
import pandas as pd


def _train(model, X, y):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    joblib.dump(make_pipeline(StandardScaler(), SVC(cache_size=2000)).fit(X, y), model)


def main(command, model, data):
    X = pd.read_csv(data)
    y = X.pop("target")
    if command == "predict":
        pd.DataFrame({"target": joblib.load(model).predict(X)}).to_csv("out.csv", index=False)
    elif command == "evaluate":
        from sklearn.metrics import classification_report

        print(classification_report(y, joblib.load(model).predict(X)))
    else:
        _train(model, X, y)


if __name__ == "__main__":
    main(*sys.argv[1:])
