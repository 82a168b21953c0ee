"""The outcomes of a search, in the layout of GridSearchCV's `cv_results_`."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from widemargin.tuning.study import FIT_TIME, SCORE, SCORE_TIME, Setting
from widemargin.tuning.trials import Trials


def deciding(stages: Sequence[Trials]) -> Trials:
    """The trials on the most rows that time did not cut short of the best setting before them."""
    chosen = stages[0]
    for stage in stages[1:]:
        before, now = chosen.scores(), stage.scores()
        best = max(before, key=lambda setting: before[setting].mean(), default=None)
        pending = best in stage.outcomes and best not in now and stage.out_of_time
        chosen = stage if now and not pending else chosen
    return chosen


def tabulate(
    stages: Sequence[Trials],
    settings: Sequence[Setting],
    searched: Collection[str],
    derived: dict[str, float],
) -> dict[str, Any]:
    """A row for each setting. One that was given up on a smaller sample has NaN for its scores."""
    final = deciding(stages)
    missing = np.full((len(final.study.splits), 4), np.nan)
    outcomes = np.array([final.outcomes.get(setting, missing) for setting in settings])
    parameters = [
        {name: value for name, value in setting.parameters().items() if name in searched} | derived
        for setting in settings
    ]
    results: dict[str, Any] = {}
    for name, field in (("fit_time", FIT_TIME), ("score_time", SCORE_TIME)):
        results[f"mean_{name}"] = outcomes[..., field].mean(axis=1)
        results[f"std_{name}"] = outcomes[..., field].std(axis=1)
    for name in sorted({name for each in parameters for name in each}):
        values = [each.get(name, np.nan) for each in parameters]
        numeric = all(isinstance(value, int | float) for value in values)
        results[f"param_{name}"] = np.array(values) if numeric else np.fromiter(values, object)
    results["params"], scores = parameters, outcomes[..., SCORE]
    results |= {f"split{fold}_test_score": column for fold, column in enumerate(scores.T)}
    means = results["mean_test_score"] = scores.mean(axis=1)
    results["std_test_score"] = scores.std(axis=1)
    results["rank_test_score"] = rankdata(np.nan_to_num(-means, nan=np.inf), "min").astype(np.int32)

    reached = {
        setting: (scores.mean(), len(stage.study))
        for stage in stages
        for setting, scores in stage.scores().items()
    }
    last = np.array([reached.get(setting, (np.nan, 0)) for setting in settings])
    return results | {"last_score": last[:, 0], "last_n_rows": last[:, 1].astype(np.int64)}
