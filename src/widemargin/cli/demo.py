"""`widemargin demo`"""

import time

from widemargin.cli.common import describe_accuracy, describe_fit


def demo() -> None:
    """Train and evaluate on the handwritten digits that scikit-learn bundles."""
    from sklearn import svm
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    from widemargin import SVC

    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
    print(
        f"Handwritten digits (Alpaydin and Kaynak): {len(X):,} to train on, {len(X_test)} to test"
    )
    print("Loading the solver; the first run compiles it, which takes a few seconds.", flush=True)
    SVC(C=10).fit(X, y)

    model, peer = SVC(C=10), svm.SVC(C=10)
    seconds = []
    for estimator in (model, peer):
        began = time.perf_counter()
        estimator.fit(X, y)
        seconds.append(time.perf_counter() - began)
    predictions = model.predict(X_test)
    print(describe_fit(model, seconds[0]))
    print(describe_accuracy(int((predictions == y_test).sum()), len(y_test)))
    print(
        f"scikit-learn's SVC took {seconds[1]:.3f} s, and agrees on "
        f"{(peer.predict(X_test) == predictions).sum()} of {len(y_test)} predictions"
    )
