"""The two claims of Goldblum et al., "Unraveling Meta-Learning" (2020), at equal budgets.

Trained learners are kept in build/fewshot, so a run that is stopped goes on where it was.
"""

import time
from pathlib import Path

from benchmarks.fewshot import omniglot
from benchmarks.timing import print_header, print_row

_KEPT = Path("build/fewshot")
_EXTRACTORS = ("classical", "classical-fc", "classical-hv", "proto", "ridge", "svm")
_REPTILES = ("reptile", "reptile-wc")


def cifar_fs(folder, split):
    from widemargin.fewshot import load_images

    folder /= "fewshot"
    return load_images(folder / "cifar100", split, folder / "cifar_fs_split.json")


# Each set's loader, and the steps of each group of methods; None is the methods' default.
SETS = {
    "omniglot": (omniglot, {_EXTRACTORS: None, _REPTILES: None, ("maml", "fomaml"): None}),
    "cifar-fs": (cifar_fs, {_EXTRACTORS: 600}),
}


def trained(name, data, method, steps):
    from widemargin.fewshot import Trained, keep_freed_memory, train_method
    from widemargin.fewshot.recipes import METHODS

    keep_freed_memory()
    path = _KEPT / f"{name}-{method}-{steps or METHODS[method][1]}.safetensors"
    if not path.exists():
        _KEPT.mkdir(parents=True, exist_ok=True)
        began, checkpoint = time.process_time(), path.with_suffix(".checkpoint")
        train_method(method, data, steps, checkpoint=checkpoint).save(path)
        checkpoint.unlink(missing_ok=True)
        print(f"Trained {path.stem} in {time.process_time() - began:.0f} s of CPU time", flush=True)
    return Trained.load(path)


def _compare(title, learners, test, count, normalise=False):
    """Every learner is paired with the first."""
    from widemargin.fewshot import comparison

    episodes = [test.episodes(count, 5, shots, 15) for shots in (1, 5)]
    rows = [comparison.measure(each, test, episodes, None, normalise) for each in learners.values()]
    header, *lines = comparison.table([*learners], rows)
    print(f"\n{title}: {count:,} 5-way episodes of the test classes")
    print_header(*header)
    for line in lines:
        print_row(*line)


def claims(folder, wanted):
    for name, (load, budgets) in SETS.items():
        if wanted(name):
            data, test = load(folder, "train"), load(folder, "test")
            for methods, steps in budgets.items():
                learners = {method: trained(name, data, method, steps) for method in methods}
                if methods == _EXTRACTORS:
                    _compare(name, learners, test, 2000)
                    _compare(f"{name}, normalised", learners, test, 2000, normalise=True)
                else:
                    _compare(name, learners, test, 200)
