"""What `widemargin bias` is given: optimisers by name, and data."""

from dataclasses import fields
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from widemargin.cli import options
from widemargin.cli.common import say

if TYPE_CHECKING:
    from widemargin.bias import Optimizer
    from widemargin.bias.examples import Example


class Model(StrEnum):
    linear = "linear"
    network = "network"
    least_squares = "least-squares"
    factors = "factors"
    symmetric_factors = "symmetric-factors"


_CLASSIFIERS = Model.linear, Model.network
_FACTORS = Model.factors, Model.symmetric_factors
_EXAMPLE_MODELS = {
    "moons": Model.network,
    "few-rows": Model.least_squares,
    "low-rank": Model.factors,
    "counterexample": Model.symmetric_factors,
}
OPTIMIZERS: dict[str, tuple[str, dict[str, Any]]] = {
    "gd": ("GradientDescent", {}),
    "momentum": ("GradientDescent", {"momentum": 0.9}),
    "sgd": ("GradientDescent", {"batch_size": 1}),
    "sign": ("SteepestDescent", {"norm": "linf"}),
    "coordinate": ("SteepestDescent", {"norm": "l1"}),
    "spectral": ("SteepestDescent", {"norm": "spectral"}),
    "steepest": ("SteepestDescent", {}),
    "adam": ("Adam", {}),
    "adamw": ("AdamW", {"decay": 0.5, "weight_decay": 0.1}),
    "muon": ("Muon", {"decay": 0.5}),
    "mirror": ("MirrorDescent", {}),
    "normalized": ("NormalizedGradientDescent", {}),
    "accelerated": ("NormalizedGradientDescent", {"accelerated": True}),
    "flow": ("GradientFlow", {}),
}


def _value(text: str) -> Any:
    for read in (int, float):
        try:
            return read(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def parse_optimizer(text: str) -> "Optimizer":
    """From NAME or NAME:SETTING=VALUE,SETTING=VALUE"""
    from widemargin import bias as library

    name, _, given = text.partition(":")
    if name.lower() not in OPTIMIZERS:
        raise ValueError(f"there is no optimiser {name!r}; choose from {', '.join(OPTIMIZERS)}")
    class_name, settings = OPTIMIZERS[name.lower()]
    kind = getattr(library, class_name)
    known = [field.name for field in fields(kind)]
    for item in filter(None, given.split(",")):
        key, equals, value = (part.strip() for part in item.partition("="))
        if (key := key.replace("-", "_")) not in known:
            raise ValueError(f"{name} has no setting {key!r}; it has {', '.join(known)}")
        flag = not equals and isinstance(getattr(kind, key), bool)  # its name alone turns it on
        settings = settings | {key: flag or _value(value)}
    return kind(**settings)


def _split(y: Any, share: float, groups: Any = None) -> Any:
    """The rows to train on, and those to hold out. A group's rows stay on one side."""
    from sklearn.model_selection import GroupShuffleSplit, StratifiedShuffleSplit

    kind = StratifiedShuffleSplit if groups is None else GroupShuffleSplit
    return next(kind(1, test_size=share, random_state=0).split(y, y, groups))


def _example(name: str, holdout: float | None) -> "Example":
    from widemargin.bias.examples import EXAMPLES

    if name not in EXAMPLES:
        raise ValueError(f"{name} is neither a file nor an example ({', '.join(EXAMPLES)})")
    X, y, *_ = example = EXAMPLES[name]()
    if holdout is None:
        return example
    kept, out = _split(y, holdout)
    return example._replace(X=X[kept], y=y[kept], test=(X[out], y[out]))


def _matrix(path: str, given: dict[str, Any]) -> Any:
    import pandas as pd

    try:
        form = {"sep": given["separator"] or ",", "encoding": given["encoding"], "na_values": "?"}
        return pd.read_csv(path, header=None, dtype=float, skipinitialspace=True, **form).to_numpy()
    except ValueError as error:
        raise ValueError(
            f"{path}: a matrix is numbers between commas (or --separator), blank where unknown, "
            f"with no header; {error}"
        ) from None


def _table(path: str, model: str, holdout: float | None, given: dict[str, Any]) -> "Example":
    """The preparation is learned from the training rows alone."""
    from widemargin.bias.examples import Example
    from widemargin.tables.training.data import ColumnRoles, load_data

    roles, reading = ColumnRoles(given["target"]), options.file_options(given)
    task = "classification" if model in _CLASSIFIERS else "regression"
    data: Any = load_data(path, roles, task, given["scale"], reading)
    for note in data.notes:
        say(note)
    if holdout is None:
        return Example(data.model.fit_features(data.X), data.y, intercept=True)
    kept, out = map(data.take, _split(data.y, holdout, data.groups))
    X = data.model.fit_features(kept.X)
    return Example(X, kept.y, intercept=True, test=(data.model.features(out.X), out.y))


def choose_model(source: str, asked: Model | None) -> Model:
    if Path(source).exists():
        return asked or Model.linear
    own = _EXAMPLE_MODELS.get(source, Model.linear)
    kin = next(kin for kin in (_CLASSIFIERS, _FACTORS, [own]) if own in kin)
    if asked and asked not in kin:
        raise ValueError(f"{source} is no file, and no example for --model {asked}")
    return asked or own


def read(source: str, model: Model, given: dict[str, Any]) -> "Example":
    """The data of a file or an example, with an intercept if one was asked for."""
    import numpy as np

    from widemargin.bias.examples import Example

    if not Path(source).exists():
        data = _example(source, given["holdout"])
    elif model in _FACTORS:
        data = Example(_matrix(source, given), np.empty(0))
    else:
        data = _table(source, model, given["holdout"], given)
    usual = data.intercept or model == Model.network
    return data._replace(intercept=usual if given["intercept"] is None else given["intercept"])
