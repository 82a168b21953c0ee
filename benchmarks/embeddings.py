"""`SVC` on many dense features, with the cases that shaped the solver apart from the rest.

The data folder's `embeddings/NAME.npz` holds `X` and `y`. A case whose file is absent is left out.
"""

import numpy as np

from benchmarks.kernel import classifiers

_TEXT, _PHOTOS = "banking77-minilm", "cifar100-resnet18"
_TOPICS = 100

# Source, rows and classes. A source is a file, or a number of features to generate.
CASES = {
    "Development": [(_TEXT, 4500, 2), (_TEXT, 5500, 77), (384, 4500, 10), (768, 8000, 3)],
    "Untouched": [(_PHOTOS, 7000, 2), (_PHOTOS, 5100, 100), (180, 2000, 3), (1024, 3000, 5)],
}


def generated(rows, features):
    """Unit rows around some topics, with a spectrum that falls as an embedding's does."""
    random = np.random.default_rng([rows, features])
    topics = random.integers(_TOPICS, size=rows)
    X = 0.6 * random.normal(size=(_TOPICS, features))[topics] + random.normal(size=(rows, features))
    rotation = np.linalg.qr(random.normal(size=(features, features)))[0]
    X = X / np.sqrt(np.arange(1, features + 1)) @ rotation + 0.05
    return X / np.linalg.norm(X, axis=1, keepdims=True), topics


def load(folder, source, rows, classes):
    """X and y, or None. A class is the labels that are equal modulo `classes`."""
    if isinstance(source, int):
        X, y = generated(rows, source)
    elif (path := folder / "embeddings" / f"{source}.npz").exists():
        with np.load(path) as arrays:
            some = np.random.default_rng(0).permutation(len(arrays["y"]))[:rows]
            X, y = arrays["X"][some].astype(np.float64), arrays["y"][some]
    else:
        return None
    return X, y % classes


def embeddings(folder, wanted):
    for part, cases in CASES.items():
        loaded = []
        for source, rows, classes in cases:
            name = f"{'generated' if isinstance(source, int) else source}-{rows}-in-{classes}"
            if (wanted(name) or wanted(part)) and (data := load(folder, source, rows, classes)):
                loaded.append((name, {"C": 10, "gamma": 1 / data[0].var(axis=0).sum()}, *data))
        if loaded:
            print(f"\n{part}")
            classifiers(loaded)
