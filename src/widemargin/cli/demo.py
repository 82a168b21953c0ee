"""`widemargin demo`"""

import time
from typing import Annotated, Any

from typer import Option

from widemargin.cli.common import describe_certificate, say, say_table

_COPIES = 15  # 20,205 rows: enough to keep scikit-learn busy for some seconds, and no longer


def _shifted_digits(copies: int) -> tuple[Any, Any, Any, Any]:
    """X and y to train on, with each image moved by up to a pixel; and other images to test on."""
    import numpy as np
    from scipy.ndimage import shift
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
    moves = [(0, 0), *np.random.default_rng(0).uniform(-1, 1, (copies - 1, 2))]
    images = np.vstack([shift(X.reshape(-1, 8, 8), (0, *move), order=1) for move in moves])
    return images.reshape(len(images), -1), np.tile(y, copies), X_test, y_test


def demo(
    copies: Annotated[
        int, Option(min=1, max=100, metavar="N", help="Shifted copies of each training image.")
    ] = _COPIES,
) -> None:
    """Time widemargin against scikit-learn on handwritten digits."""
    from sklearn import svm

    from widemargin import SVC

    X, y, X_test, y_test = _shifted_digits(copies)
    say(f"SVC(C=10) on {len(X):,} shifted images of handwritten digits (Alpaydin and Kaynak)")
    say("Warming up. The first run after installing compiles the solver.")
    ours = SVC(C=10).fit(X, y)

    seconds, answers, rows = [], [], [["", "fit", "accuracy on new images"]]
    for name, model in {"widemargin": ours, "scikit-learn": svm.SVC(C=10)}.items():
        say(f"Timing {name}")
        began = time.perf_counter()
        model.fit(X, y)
        seconds.append(time.perf_counter() - began)
        answers.append(model.predict(X_test))
        rows.append([name, f"{seconds[-1]:.2f} s", f"{(answers[-1] == y_test).mean():.2%}"])
    say("")
    say_table(rows)
    say(
        f"\nwidemargin was {seconds[1] / seconds[0]:.1f} times as fast, and "
        f"{(answers[0] == answers[1]).sum()} of {len(y_test)} predictions are the same."
    )
    say(f"Its model is {describe_certificate(ours)}.")
