"""One round of learning scales within a search, in which no scored row has a say."""

import time
from dataclasses import replace

import numpy as np

from widemargin.fitting.fit import fit_models
from widemargin.fitting.kernel_session import KernelSession, Settings
from widemargin.fitting.time_limit import TimeLimit
from widemargin.runtime.threads import ThreadPool
from widemargin.tuning.scales import PAIRS, measure_relevance, next_gamma, pool_relevance
from widemargin.tuning.study import Scales, Setting, Study


def learn_scales(
    study: Study, setting: Setting, columns: np.ndarray | None, pool: ThreadPool, ends: float
) -> Scales:
    """From each fold's model at this setting. `ends` is a time of day.

    `columns` is as for `measure_relevance`.
    """
    X, settings, folds = study.data.X, Settings.of(study.template), range(len(study.splits))
    formulation = replace(study.template._formulation(), C=setting.C)
    limit = TimeLimit.after(time.perf_counter(), ends - time.time())
    on_cpu = settings.device == "cpu"

    def learn(fold: int) -> tuple[np.ndarray, np.ndarray]:
        function, data = study.function(setting.kernel, fold), study.training(fold)
        seen = X[np.random.default_rng(fold).permutation(data.weights.nonzero()[0])[:PAIRS]]
        with KernelSession(function, X, settings, None, limit, pool if on_cpu else None) as session:
            [[model]] = fit_models(session, [formulation], [data])
        relevance = measure_relevance(model.on(X), seen, pool, columns)
        return relevance, next_gamma(function, relevance, seen)

    measured, by_fold = zip(*pool.map(learn, folds, len(folds) if on_cpu else 1), strict=True)
    mean = replace(study.function(setting.kernel), gamma=np.mean(by_fold, axis=0))
    return Scales(by_fold, next_gamma(mean, pool_relevance(measured), X))
