"""Which columns a model relies on, and what each does to its predictions.

A column's importance is the fall in a score on held-out rows when its values are shuffled among
them. Its effect is the partial dependence: the mean prediction when every row is given one value.
Both move the column's block of prepared features, so no row is prepared twice. The work is bounded
by counts of rows, and so does not depend on the clock.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched, chain
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import rankdata

from widemargin.tables.cells import tidy
from widemargin.tables.preparing.categories import encode_categories
from widemargin.tables.preparing.targets import CLASSIFICATION, REGRESSION
from widemargin.tables.training.data import TrainingData
from widemargin.tables.training.scores import HeldOut, Score, measure, measure_ranking
from widemargin.tables.training.two_classes import positive_decisions

_PREDICTIONS = 30_000  # for all the columns together
_STACKED_CELLS = 1 << 22  # in one call of the model: 32 MB of features
_LEAST_ROWS, _MOST_ROWS = 100, 2000  # for each column; fewer would rank them by chance
_EFFECTS, _EFFECT_ROWS = 4, 150
_EXAMPLE_ROWS = 600  # so few that the values of a rare class are among the typical ones
_QUANTILES = np.linspace(0.02, 0.98, 13)
_CATEGORIES, _CURVES = 12, 6  # the commonest, as many as a figure can show
_COMMON_WORDS, _WORDS, _CLASSES_WITH_WORDS = 1000, 8, 20
_TELLING_ROWS = 10  # of a class; with fewer, its words would be those of chance


def sample_rows(data: TrainingData, rows: np.ndarray, most: int) -> np.ndarray:
    """Some of the rows, in order. Of two classes each gets up to half, so that a rare one shows."""
    rows = np.random.default_rng(0).permutation(rows)
    if data.positive is not None and data.y is not None:
        classes = data.y[rows] == data.positive
        turns = np.where(classes, classes.cumsum(), (~classes).cumsum())
        rows = rows[turns.argsort(kind="stable")]
    return np.sort(rows[:most])


def _blocks(model: Any) -> dict[Any, np.ndarray]:
    """By column, whether each feature comes from it."""
    encoder = model.encoder_
    owners = encoder.feature_columns()
    return {plan["name"]: owners == j for j, plan in enumerate(encoder.used_plans)}


def _swapped(features: Any, block: np.ndarray, others: Any) -> Any:
    if not sp.issparse(features):
        return np.where(block, others, features)
    kept, taken = (sp.diags_array(side.astype(float)) for side in (~block, block))
    return (features @ kept + others @ taken).sorted_indices()


def _stacks(variants: Iterable[Any], features: Any) -> Iterator[Any]:
    """Variants of the features, several at a time, since each call of a large model has a cost."""
    stack: Any = partial(sp.vstack, format="csr") if sp.issparse(features) else np.vstack
    return map(stack, batched(variants, _STACKED_CELLS // (features.size + 1) + 1))


def _answers(data: TrainingData, model: Any, features: Any) -> np.ndarray:
    """Predictions; or of two classes, the positive one's decision values."""
    if data.positive is not None:
        decisions = model.estimator_.decision_function(features)
        return positive_decisions(model, decisions, data.positive)
    answers = model.estimator_.predict(features)
    if data.task == REGRESSION:
        return model.target_scale_[0] + model.target_scale_[1] * answers
    return answers


def _score(data: TrainingData, answers: np.ndarray) -> Score | None:
    assert data.y is not None
    if data.positive is None:
        score = measure(data.task, data.y, answers, weights=data.weights)[0]
        return score if np.ptp(pd.factorize(data.y)[0]) else None
    return next(iter(measure_ranking(data.y, answers, data.positive, weights=data.weights)), None)


def rank_columns(
    data: TrainingData, model: Any, parts: Sequence[HeldOut], deadline: float
) -> dict[str, Any]:
    """The name of the `score`, and the `falls` in it by column, the largest first.

    There are none if the columns are too many, or if the time runs out.
    """
    names = [plan["name"] for plan in model.encoder_.used_plans]
    most = min(_MOST_ROWS, _PREDICTIONS // len(names))
    if len(names) < 2 or most < _LEAST_ROWS:
        return {}
    chosen = sample_rows(data, np.concatenate([part.rows for part in parts]), most)
    rows, by_part = [], []
    for part in parts:
        if not len(own := np.intersect1d(chosen, part.rows)):
            continue
        features, blocks = part.model.features(data.take(own).X), _blocks(part.model)
        others = features[np.random.default_rng(0).permutation(len(own))]
        changed = (
            _swapped(features, blocks[n], others) if n in blocks else features for n in names
        )
        found = []
        for stack in _stacks(chain([features], changed), features):
            if perf_counter() > deadline:
                return {}
            found.append(_answers(data, part.model, stack))
        answers = np.concatenate(found).reshape(-1, len(own))
        if data.positive is not None:  # each fold's decision values have a scale of their own
            answers = rankdata(answers, axis=1) / len(own)
        rows.append(own)
        by_part.append(answers)
    usual, *shuffled = np.hstack(by_part)
    scored = data._replace(X=np.empty((len(data.X), 0))).take(np.concatenate(rows))
    if (whole := _score(scored, usual)) is None:
        return {}
    falls = {
        name: whole.value - (_score(scored, answers) or whole).value
        for name, answers in zip(names, shuffled, strict=True)
    }
    return {"score": whole.name, "falls": dict(sorted(falls.items(), key=lambda pair: -pair[1]))}


def _examples(plan: dict[str, Any], column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Rows with typical values of the column, and those values as plain data."""
    if plan["kind"] == "text":
        codes, rows = np.unique(encode_categories(column, plan["categories"]), return_index=True)
        codes, rows = (each[codes >= 0][:_CATEGORIES] for each in (codes, rows))
        return rows, [plan["categories"][code] for code in codes]
    known = column.reset_index(drop=True).dropna()
    known = known[~known.isin(plan.get("fills", ()) if plan["kind"] == "number" else ())]
    ordered = known.sort_values(kind="stable")
    places = (_QUANTILES * len(ordered)).astype(int)
    typical = ordered if ordered.nunique() <= len(places) else ordered.iloc[places]
    typical = typical.drop_duplicates()
    values = typical.tolist()
    return typical.index.to_numpy(), values if plan["kind"] == "number" else [*map(tidy, values)]


def _outputs(data: TrainingData, model: Any, features: Any) -> pd.DataFrame:
    """By row: the prediction, under no name; or the probability of each class, under its own."""
    if data.task != CLASSIFICATION:
        return pd.DataFrame({"": _answers(data, model, features)})
    if hasattr(model, "predict_proba"):
        shares = model.probabilities(features)
    else:
        shares = model.estimator_.predict(features)[:, None] == model.classes_
    return pd.DataFrame(shares, columns=[*map(tidy, model.classes_.tolist())])


def _commonest_classes(y: Any, most: int, least_rows: int = 1) -> list[str]:
    counts = pd.Series(y).value_counts()
    return [*map(tidy, counts.index[counts >= least_rows][:most].tolist())]


def trace_effects(
    data: TrainingData, model: Any, names: Sequence[Any], deadline: float
) -> list[dict[str, Any]]:
    """For the first few columns: the `name`, `kind`, typical `values`, and `curves` along them."""
    plans = {plan["name"]: plan for plan in model.encoder_.used_plans if plan["kind"] != "prose"}
    count = min(len(data.X), _EFFECT_ROWS)
    features = model.features(
        data.X.iloc[np.random.default_rng(0).choice(len(data.X), count, False)]
    )
    sample = data.take(sample_rows(data, np.arange(len(data.X)), _EXAMPLE_ROWS))
    lines, blocks, effects = [""], _blocks(model), []
    if data.task == CLASSIFICATION:
        lines = _commonest_classes(sample.y if data.positive is None else [data.positive], _CURVES)
    for name in [name for name in names if name in plans][:_EFFECTS]:
        rows, values = _examples(plans[name], sample.X[name])
        if len(rows) < 2 or perf_counter() > deadline:
            continue
        donors = model.features(sample.X.iloc[rows])
        changed = (_swapped(features, blocks[name], donors[[j] * count]) for j in range(len(rows)))
        outputs = pd.concat(_outputs(data, model, each) for each in _stacks(changed, features))
        means = outputs[lines].groupby(np.arange(len(outputs)) // count).mean()
        effect = {"name": name, "kind": plans[name]["kind"], "values": values}
        effects.append(effect | {"curves": means.to_dict("list")})
    return effects


def find_telling_words(data: TrainingData, model: Any, name: Any) -> dict[str, list[str]]:
    """By class, or "higher" and "lower": the common words that do most for it as a whole text."""
    [plan] = [plan for plan in model.encoder_.used_plans if plan["name"] == name]
    words = [word for word in plan["words"] if word.isalpha()][:_COMMON_WORDS]
    if not words or (data.task == CLASSIFICATION and not hasattr(model, "predict_proba")):
        return {}
    rows = data.X.iloc[[0] * len(words)].copy()
    rows[name] = words
    outputs = _outputs(data, model, model.features(rows)).set_axis(words)
    if data.task == CLASSIFICATION:
        # A word that only speaks against the likeliest class raises the chance of all the others.
        logs = np.log(outputs.clip(lower=np.finfo(float).tiny))
        classes = _commonest_classes(data.y, _CLASSES_WITH_WORDS, _TELLING_ROWS)
        outputs = logs.sub(logs.mean(axis=1), axis=0)[classes]
    else:
        outputs = pd.DataFrame({"higher": outputs[""], "lower": -outputs[""]})
    return {side: column.nlargest(_WORDS).index.tolist() for side, column in outputs.items()}
