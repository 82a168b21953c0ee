"""`FewShotClassifier` on real features, beside logistic regression at its best C.

Its constants were chosen on CLINC150 and on the even-numbered classes of CIFAR-100, and the weight
of captions on SigLIP's two sets. Features are stored in DATA/fewshot/features.
"""

import json

import numpy as np
import pandas as pd
import torch
from scipy.special import logsumexp
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import euclidean_distances, roc_auc_score
from sklearn.preprocessing import normalize
from torchvision.transforms import Normalize
from transformers import AutoModel

from benchmarks.timing import print_header, print_row
from widemargin.fewshot import Dataset, FewShotClassifier
from widemargin.fewshot.classifier import encoders, language
from widemargin.fewshot.classifier.rules import Hints

_EPISODES, _QUERIES, _UNLABELLED = 50, 10, 20  # the last two are for each class
_C = (1, 10, 100, 1000)
_CLASSES, _MOST_EPISODES = 120, 25  # classes over the episodes of one row, roughly
_MANY = 2000  # examples, from which a row has only one episode
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # its channels' means and deviations
_SIGLIP = "google/siglip-base-patch16-224"
_ALIKE = "baby boy girl man woman maple_tree oak_tree palm_tree pine_tree willow_tree"
_PHOTO_ENCODERS = (
    "facebook/dinov2-small",
    "microsoft/resnet-50",
    "microsoft/swin-tiny-patch4-window7-224",
    _SIGLIP,
)
_LANGUAGES = ["eng_Latn", "spa_Latn", "rus_Cyrl", "kor_Hang", "zho_Hans", "tam_Taml", "swh_Latn"]


def _images(folder):
    names = json.loads((folder / "cifar_fs_split.json").read_text())["test"]
    classes = [sorted((folder / "cifar100" / "test" / name).iterdir()) for name in names]
    return [(path, path.parent.name) for paths in classes for path in paths[::5]]


def _intents(table, each):
    rows = table.sample(frac=1, random_state=0).groupby("label").head(each)
    return rows[["text", "label"]].to_numpy()


def _banking(folder):
    return _intents(pd.read_csv(folder / "tables" / "banking77.csv.xz"), 75)


def _clinc(folder):
    parts = json.loads((folder / "fewshot" / "clinc150.json").read_text())
    return _intents(pd.DataFrame(parts["train"] + parts["test"], columns=["text", "label"]), 30)


def _cifar(classes, each):
    """So many of the odd-numbered classes, or those named."""

    def read(folder):
        folders = sorted((folder / "fewshot" / "cifar100" / "test").iterdir())
        folders = (
            folders[1::2][:classes]
            if isinstance(classes, int)
            else [kind for kind in folders if kind.name in classes]
        )
        return [(path, kind.name) for kind in folders for path in sorted(kind.iterdir())[:each]]

    return read


class _Small(torch.nn.Module):
    """An ImageNet model on photos of a smaller side than its own 224, to save time."""

    def __init__(self, name, side):
        super().__init__()
        self.network, self.side = AutoModel.from_pretrained(name), side

    def forward(self, photos):
        photos = torch.nn.functional.interpolate(photos, self.side, mode="bicubic").clip(0, 1)
        return self.network(Normalize(*_IMAGENET)(photos)).pooler_output


# The encoder, with its side if that is not its own; the rows; and the classes x examples to try.
_SETS = {
    "banking": ("text", _banking, "2x1 2x5 2x50 5x1 5x5 20x2 20x20 77x1 77x10"),
    "clinc": ("text", _clinc, "150x1 150x5"),
    "dino": (("facebook/dinov2-small", 84), _cifar(20, 65), "2x2 2x50 5x1 5x5 20x2 20x10 20x50"),
    "resnet": (("timm/resnet18.a1_in1k", 96), _cifar(50, 70), "2x10 5x2 5x50 20x5 50x1 50x20"),
    "siglip": (_SIGLIP, _cifar(20, 9), "20x1 20x5"),
    "siglip-alike": (_SIGLIP, _cifar(_ALIKE.split(), 15), "10x1 10x10"),
}
_DETECTION = [
    *(("banking", 5, 5), ("banking", 16, 2), ("banking", 16, 10), ("banking", 60, 10)),
    *(("dino", 5, 5), ("dino", 16, 10), ("resnet", 16, 5), ("resnet", 40, 10)),
]


def _features(folder, name):
    """A data set of features, and those of its classes' names if the encoder reads them."""
    if not (path := folder / "fewshot" / "features" / f"{name}.npz").exists():
        encoder, read, _ = _SETS[name]
        encoder = _Small(*encoder) if isinstance(encoder, tuple) else encoder
        inputs, labels = zip(*read(folder), strict=True)
        described = encoders.describe(encoder, inputs)
        texts = language.describe_classes(sorted(set(labels)), {}, (), described)
        names = texts and encoders.encode_names(described, texts, "cpu")
        path.parent.mkdir(exist_ok=True)
        more = {} if names is None else {"names": names}
        np.savez(path, X=encoders.encode(described, inputs, module=encoder), y=labels, **more)
    stored = np.load(path)
    return Dataset.from_arrays(stored["X"], stored["y"]), stored.get("names")


class _Encoded(FewShotClassifier):
    """Takes the features that an encoder gave earlier."""

    def learn(self, X, y, kind, names=None, unlabelled=None):
        return self._learn(X, y, None, Hints(names, unlabelled), {"kind": kind})

    def encode(self, X):
        return X


def _episodes(data, ways, shots, queries):
    """The examples, their labels, the queries by class, and the classes."""
    count = 1 if ways * shots >= _MANY else min(max(2, _CLASSES // ways), _MOST_EPISODES)
    drawn = data.episodes(count, ways, shots, queries)
    for support, query in zip(*drawn, strict=True):
        y = np.arange(ways).repeat(shots)
        yield data.examples[support.ravel()], y, data.examples[query], data.labels[support[:, 0]]


def _rows(by_class):
    return by_class.reshape(-1, by_class.shape[-1])


def _accuracies(data, names, kind, ways, shots):
    """Logistic regression's at each C; then ours without names, as it comes, and so on."""
    spare = min(map(len, data.members)) - shots
    extra = _UNLABELLED * (spare >= _UNLABELLED + _QUERIES and shots <= 5)
    for X, y, query, classes in _episodes(data, ways, shots, spare):
        others, asked = _rows(query[:, :extra]), _rows(query[:, extra:])
        truth, own = np.arange(ways).repeat(query.shape[1] - extra), None
        theirs = [LogisticRegression(alpha=1 / C, max_iter=1000).fit(normalize(X), y) for C in _C]
        ours = bare = _Encoded().learn(X, y, kind)
        if names is not None:
            ours = _Encoded().learn(X, y, kind, own := names[classes])
        yield [
            *(model.score(normalize(asked), truth) for model in theirs),
            *(bare.score(asked, truth), ours.score(asked, truth)),
            _Encoded().learn(X, y, kind, own, others).score(asked, truth) if extra else np.nan,
            np.nan if own is None else ((asked @ normalize(own).T).argmax(1) == truth).mean(),
            *(ours.accuracy_, ours.predict_proba(asked).max(1).mean()),
        ]


def _detection(data, names, kind, ways, shots):
    """A quarter as many classes again are left out of the fit, to stand for the unknown."""
    spare = min(map(len, data.members)) - shots
    for X, y, query, classes in _episodes(data, ways + max(1, ways // 4), shots, spare):
        X, y, asked = normalize(X[y < ways]), y[y < ways], normalize(_rows(query))
        new = np.arange(len(asked)) >= ways * query.shape[1]
        own = None if names is None else names[classes[:ways]]
        distances = _Encoded().learn(X, y, kind, own).assess(asked).distances
        logistic = LogisticRegression(alpha=1 / 100, max_iter=1000).fit(X, y)
        means = X.reshape(ways, shots, -1).mean(1)
        residuals = X - means[y]
        precision = LedoitWolf(assume_centered=True).fit(residuals).precision_
        whiten = np.linalg.cholesky(precision)
        scores = (
            distances,
            -logistic.predict_proba(asked).max(1),
            -logsumexp(logistic.decision_function(asked), 1),
            -(asked @ X.T).max(1),
            euclidean_distances(asked, means).min(1),
            euclidean_distances(asked @ whiten, means @ whiten).min(1),
        )
        shares = ((distances[part] > 1).mean() for part in (~new, new))
        yield [*(roc_auc_score(new, each) for each in scores), *shares]


def _encoded(encoder, rows):
    inputs, labels = zip(*rows, strict=True)
    return Dataset.from_arrays(encoders.encode(encoders.describe(encoder, inputs), inputs), labels)


def _accuracy(data, shots):
    """With every class in every episode."""
    drawn = zip(*data.episodes(_EPISODES, len(data.names), shots, _QUERIES), strict=True)
    X, y, model = (
        data.examples,
        data.labels,
        FewShotClassifier(normalisation="unit", head="svm", regularisation=1),
    )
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


def _cells(values):
    return ("" if np.isnan(each) else f"{each:.1f}" for each in values)


def _compare_accuracy(sets):
    print_header(
        *("set", "classes x examples", "logistic regression", "ours, without names", "ours"),
        *("with unlabelled", "names alone", "own estimate", "mean confidence"),
    )
    gains = []
    for name, data in sets.items():
        for shape in _SETS[name][2].split():
            means = 100 * np.mean([*_accuracies(*data, *map(int, shape.split("x")))], 0)
            best, ours = means[: len(_C)].max(), means[len(_C) :]
            print_row(name, shape.replace("x", " x "), *_cells([best, *ours]))
            gains.append(ours[:2] - best)
    for name, gain in zip(("without names", "as it comes"), np.transpose(gains), strict=False):
        print(f"Gain {name}: {gain.mean():.2f} on average, and {gain.min():.2f} at the least")


def _compare_detection(sets):
    print_header(
        *("set", "classes x examples", "ours", "largest probability", "energy", "nearest example"),
        *("nearest mean", "Mahalanobis", "known called unknown", "new called unknown"),
    )
    for name, ways, shots in _DETECTION:
        if name in sets:
            means = 100 * np.mean([*_detection(*sets[name], ways, shots)], 0)
            print_row(name, f"{ways} x {shots}", *_cells(means))


def classifier(folder, wanted):
    for case, compare in (
        ("photos", _compare_photo_encoders),
        ("languages", _compare_text_encoders),
    ):
        if wanted(case):
            compare(folder / "fewshot")
    sets = {
        name: (*_features(folder, name), "text" if _SETS[name][0] == "text" else "image")
        for name in _SETS
        if wanted(name)
    }
    _compare_accuracy(sets)
    _compare_detection(sets)
