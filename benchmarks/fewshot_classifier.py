"""`FewShotClassifier` on real image and text features, beside two baselines.

Its constants were chosen on CIFAR-FS's validation classes and on every other intent of
BANKING77. This measures it on the test classes, and on the remaining intents.
"""

import csv
import json
import warnings

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid

from benchmarks.timing import print_header, print_row
from widemargin.fewshot import Dataset, FewShotClassifier
from widemargin.fewshot.classifier import language

_EPISODES, _QUERIES = 50, 10
_PHOTO_ENCODERS = (
    "facebook/dinov2-small",
    "microsoft/resnet-50",
    "microsoft/swin-tiny-patch4-window7-224",
    "google/siglip-base-patch16-224",
)
_LANGUAGES = ["eng_Latn", "spa_Latn", "rus_Cyrl", "kor_Hang", "zho_Hans", "tam_Taml", "swh_Latn"]


def _images(folder):
    names = json.loads((folder / "cifar_fs_split.json").read_text())["test"]
    classes = [sorted((folder / "cifar100" / "test" / name).iterdir()) for name in names]
    return [(path, path.parent.name) for paths in classes for path in paths[::5]]


def _texts(folder):
    with open(folder / "banking77.csv", newline="", encoding="utf-8") as file:
        rows = [(row["text"], row["category"]) for row in csv.DictReader(file)]
    names = sorted({name for _, name in rows})[1::2]
    return [row for row in rows if row[1] in names]


def _episode(X, support, query):
    """The last class is left out of the fit, to stand for the unknown."""
    (ways, shots), new = support[:-1].shape, X[query[-1]]
    known, y = X[support[:-1].ravel()], np.arange(ways).repeat(shots)
    asked, truth = X[query[:-1].ravel()], np.arange(ways).repeat(_QUERIES)
    ours = FewShotClassifier(unknown=-1).fit(known, y)
    answers, chances = ours.classify(asked)
    with warnings.catch_warnings(action="ignore"):  # NearestCentroid's own, with one example
        centroids = NearestCentroid().fit(known, y).score(asked, truth)
        logistic = LogisticRegression(max_iter=1000).fit(known, y).score(asked, truth)
    return (
        *((chances.argmax(1) == truth).mean(), logistic, centroids),
        *(ours.accuracy_, chances.max(1).mean()),
        *((answers == -1).mean(), (ours.predict(new) == -1).mean()),
    )


def _encoded(encoder, rows):
    from widemargin.fewshot.classifier import encoders

    inputs, labels = zip(*rows, strict=True)
    return Dataset.from_arrays(encoders.encode(encoders.describe(encoder, inputs), inputs), labels)


def _accuracy(data, shots):
    """With every class in every episode."""
    drawn = zip(*data.episodes(_EPISODES, len(data.names), shots, _QUERIES), strict=True)
    X, y, model = data.examples, data.labels, FewShotClassifier(normalisation="unit", head="svm")
    rows = ((support.ravel(), query.ravel()) for support, query in drawn)
    return f"{100 * np.mean([model.fit(X[a], y[a]).score(X[b], y[b]) for a, b in rows]):.1f}"


def _compare_photo_encoders(folder):
    print_header("encoder", "1-shot", "5-shot")
    for name in _PHOTO_ENCODERS:
        data = _encoded(name, _images(folder)[:200])
        print_row(name, _accuracy(data, 1), _accuracy(data, 5))


def _compare_text_encoders(folder):
    names = language.ENGLISH, language.MULTILINGUAL, language.RARE_SCRIPTS
    print_header("language", *names)
    for code in _LANGUAGES:
        table = pd.read_csv(folder / "sib200" / code / "train.tsv", sep="\t")
        rows = table.groupby("category").head(20)[["text", "category"]].to_numpy()
        print_row(code, *(_accuracy(_encoded(name, rows), 5) for name in names))


def classifier(folder, wanted):
    for case, compare in (
        ("photos", _compare_photo_encoders),
        ("languages", _compare_text_encoders),
    ):
        if wanted(case):
            compare(folder / "fewshot")
    print_header(
        *("features", "classes x examples", "ours", "logistic regression", "nearest centroid"),
        *("own estimate", "mean confidence", "known called unknown", "new called unknown"),
    )
    accuracies = []
    for kind, read in (("image", _images), ("text", _texts)):
        if wanted(kind):
            data = _encoded(kind, read(folder / "fewshot"))
            for ways, shots in ((5, 1), (5, 2), (5, 5), (5, 10), (15, 1), (15, 5)):
                drawn = zip(*data.episodes(_EPISODES, ways + 1, shots, _QUERIES), strict=True)
                results = 100 * np.array([_episode(data.examples, *rows) for rows in drawn])
                print_row(kind, f"{ways} x {shots}", *(f"{each:.1f}" for each in results.mean(0)))
                accuracies += [*results[:, :3]]
    for name, column in (("logistic regression", 1), ("nearest centroid", 2)):
        if not len(gains := np.array([row[0] - row[column] for row in accuracies])):
            return
        print(
            f"Gain over {name}: {gains.mean():.2f} +/- {1.96 * gains.std() / len(gains) ** 0.5:.2f}"
        )
