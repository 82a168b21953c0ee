"""`widemargin info`"""

from typing import Any

from widemargin.cli import options
from widemargin.cli.common import describe_certificate, load_model, say, say_estimates, say_table
from widemargin.cli.findings import say_importance, say_threshold
from widemargin.kernels.catalogue import describe

_SHOWN = "kernel C nu budget epsilon loss penalty class_weight"
_MOST_RANKED = 20


def _setting(estimator: Any) -> dict[str, Any]:
    given = estimator.get_params(deep=False)
    if hasattr(estimator, "gamma_"):
        given["gamma"] = estimator.gamma_
    names = _SHOWN.split() + list(describe(given.get("kernel")).parameters)
    if hasattr(estimator, "support_") and not hasattr(estimator, "kkt_violation_"):
        names = [name for name in names if name not in ("C", "nu", "epsilon")]  # LIBSVM's file
    return {name: given[name] for name in names if given.get(name) is not None}


def info(model: options.ModelPath) -> None:
    """Describe a model: what it predicts, from what, and how well."""
    from widemargin.tables.cells import listed, shown
    from widemargin.tables.preparing.model import PreparedModel
    from widemargin.tables.preparing.targets import OUTLIERS, task_of
    from widemargin.tables.training.margins import inner_estimator
    from widemargin.tables.training.result import describe_setting
    from widemargin.tables.training.scores import unpack_estimates

    fitted = load_model(model)
    estimator, task = inner_estimator(fitted), task_of(fitted)
    summary, target = getattr(fitted, "summary_", {}), getattr(fitted, "target", None)
    say(f"Task: {task}" + ("" if target is None or task == OUTLIERS else f" of {shown(target)}"))
    if hasattr(fitted, "classes_"):
        with_odds = ", with probabilities" * hasattr(fitted, "predict_proba")
        say(f"Classes: {listed(fitted.classes_.tolist(), 30)}{with_odds}")
    say_threshold(fitted)
    steps = [type(step).__name__ for _, step in getattr(fitted, "steps", [("", estimator)])]
    say(f"Model: {', then '.join(steps)} ({describe_setting(_setting(estimator))})")
    if hasattr(estimator, "n_features_in_"):
        scaled = isinstance(fitted, PreparedModel) and fitted.scales_features
        say(f"Features: {estimator.n_features_in_:,}{' (scaled)' * scaled}")
    if hasattr(estimator, "support_"):
        among = f" of {summary['rows']:,} rows" if summary else ""
        say(f"Support vectors: {len(estimator.support_):,}{among}")
    if hasattr(estimator, "n_cells_"):
        say(f"Cells: {estimator.n_cells_:,}")
    if hasattr(estimator, "duality_gap_"):
        say(f"Solution: {describe_certificate(estimator)}")
    say_estimates(unpack_estimates(summary))
    say_importance(summary, _MOST_RANKED, with_effects=True)
    if hasattr(fitted, "encoder_"):
        say("Columns:")
        say_table(fitted.encoder_.describe().itertuples(index=False))
