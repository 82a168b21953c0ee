"""The learners' accuracy, and the two claims of "Unraveling Meta-Learning" at equal budgets.

Trained learners are kept in build/fewshot, so a run that is stopped goes on where it was.
"""

import time
from pathlib import Path

from benchmarks.fewshot import omniglot
from benchmarks.timing import print_header, print_row

_KEPT = Path("build/fewshot")
_EXTRACTORS = ("classical", "classical-fc", "classical-hv", "svm")


def cifar_fs(folder, split):
    from widemargin.fewshot import load_images

    folder /= "fewshot"
    return load_images(folder / "cifar100", split, folder / "cifar_fs_split.json")


# Each table's data, methods, steps (None for the methods' defaults) and test episodes at 1 and
# at 5 shots.
TABLES = {
    "heads": ("omniglot", ("proto", "ridge", "svm"), None, (2000, 2000)),
    "maml": ("omniglot", ("maml", "fomaml"), None, (400, 60)),
    "extractors": ("omniglot", _EXTRACTORS, 750, (2000, 2000)),
    "reptile": ("omniglot", ("reptile", "reptile-wc", "consensus"), None, (400, 60)),
    "cifar-fs": ("cifar-fs", _EXTRACTORS, 2000, (2000, 2000)),
}
LOADERS = {"omniglot": omniglot, "cifar-fs": cifar_fs}


def trained(name, data, method, steps):
    from widemargin.fewshot import Trained, keep_freed_memory, train_method
    from widemargin.fewshot.learners.methods import METHODS

    keep_freed_memory()
    path = _KEPT / f"{name}-{method}-{steps or METHODS[method][1]}.safetensors"
    if not path.exists():
        _KEPT.mkdir(parents=True, exist_ok=True)
        began, checkpoint = time.process_time(), path.with_suffix(".checkpoint")
        train_method(method, data, steps, checkpoint=checkpoint).save(path)
        checkpoint.unlink(missing_ok=True)
        print(f"Trained {path.stem} in {time.process_time() - began:.0f} s of CPU time", flush=True)
    return Trained.load(path)


def _compare(title, learners, test, counts, normalise=False):
    """Every learner is paired with the first."""
    from widemargin.fewshot.learners import comparison

    episodes = [
        test.episodes(count, 5, shots, 15) for count, shots in zip(counts, (1, 5), strict=True)
    ]
    rows = [comparison.measure(each, test, episodes, None, normalise) for each in learners.values()]
    header, *lines = comparison.table([*learners], rows)
    print(f"\n{title}: {counts[0]:,} and {counts[1]:,} 5-way episodes of the test classes")
    print_header(*header)
    for line in lines:
        print_row(*line)


def claims(folder, wanted):
    for title, (name, methods, steps, counts) in TABLES.items():
        if wanted(title):
            data, test = (LOADERS[name](folder, split) for split in ("train", "test"))
            learners = {method: trained(name, data, method, steps) for method in methods}
            _compare(title, learners, test, counts)
            if title == "heads":
                _compare(f"{title}, with quarter turns", learners, test.turned(), counts)
            if methods == _EXTRACTORS:
                _compare(f"{title}, normalised", learners, test, counts, normalise=True)
