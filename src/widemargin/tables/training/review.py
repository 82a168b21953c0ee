"""What is learned from the held-out rows once the model is trained, and is saved with it."""

from time import perf_counter
from typing import Any

import numpy as np

from widemargin.tables.preparing.table_model import TableModel
from widemargin.tables.training.importance import find_telling_words, rank_columns, trace_effects
from widemargin.tables.training.leaks import find_leak
from widemargin.tables.training.result import TrainingResult
from widemargin.tables.training.scores import pack_estimates
from widemargin.tables.training.trainer import TableTrainer
from widemargin.tables.training.two_classes import TwoClassJudge


def _explain(trainer: TableTrainer, result: TrainingResult) -> dict[str, Any]:
    data, model, deadline = trainer.data, result.model, trainer.deadline
    ranking = rank_columns(data, model, result.held_out, deadline)
    helpful = [name for name, fall in ranking.get("falls", {}).items() if fall > 0]
    plans = model.encoder_.used_plans
    prose = [plan["name"] for plan in plans if plan["kind"] == "prose"]
    telling = prose if len(plans) == 1 else [name for name in helpful if name in prose][:1]
    return {
        "words": {
            n: find_telling_words(data, model, n) for n in telling if perf_counter() < deadline
        },
        "importance": ranking,
        "effects": trace_effects(data, model, helpful, deadline) if helpful else [],
        "leak": find_leak(data, model, trainer.relations.groups),
    }


def review(
    trainer: TableTrainer, result: TrainingResult, threshold: float | str | None = None
) -> np.ndarray | None:
    """Set the model's threshold, and complete its estimates and its `summary_`.

    For two classes, returns `TwoClassJudge.scores` of the result's held-out rows.
    """
    data, model, scores = trainer.data, result.model, None
    if data.positive is not None:
        scores = TwoClassJudge(data, result, trainer.relations).judge(threshold)
        model.summary_ |= pack_estimates(result.estimates)
    is_explicable = isinstance(model, TableModel) and data.y is not None
    if is_explicable and result.estimates and not result.interrupted:
        model.summary_ |= _explain(trainer, result)
    return scores
