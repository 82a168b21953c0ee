"""A model's threshold and the importance of its columns, as options set them and as text."""

from collections.abc import Mapping
from typing import Any

from widemargin.cli.common import say, say_table

_BARS = "▁▂▃▄▅▆▇█"


def find_positive(classes: Any, given: str | None, usual: Any) -> Any:
    """The class that --positive names, however it is capitalised, or else the `usual` one."""
    import numpy as np
    import pandas as pd

    from widemargin.tables.cells import listed, shown
    from widemargin.tables.preparing.targets import match_classes

    if len(classes) != 2:
        found = f"are {len(classes):,}" if len(classes) else "are none"
        raise ValueError(f"--positive and --threshold need two classes, but there {found}")
    if given is None:
        return usual
    [label] = match_classes(pd.Series([given]), np.asarray(classes))
    if label not in list(classes):
        raise ValueError(f"--positive {shown(given)} is not one of the classes, {listed(classes)}")
    return label


def set_threshold(model: Any, threshold: float | None, positive: str | None) -> None:
    """Let a loaded model predict by another threshold than its own."""
    from widemargin.tables.cells import listed
    from widemargin.tables.preparing.model import PreparedModel

    if threshold is None:
        return
    classes = getattr(model, "classes_", ())
    chosen = find_positive(classes, positive, getattr(model, "positive_", None))
    if not 0 < threshold < 1:
        raise ValueError(f"--threshold {threshold:g} is not a probability between 0 and 1")
    if not (isinstance(model, PreparedModel) and hasattr(model, "predict_proba")):
        raise ValueError("--threshold needs a model with probabilities, from `widemargin train`")
    if chosen is None:
        raise ValueError(f"--threshold needs --positive, to choose between {listed(classes)}")
    model.positive_, model.threshold_ = chosen, threshold


def say_threshold(model: Any) -> None:
    from widemargin.tables.cells import shown

    if getattr(model, "threshold_", None) is not None:
        say(f"Predicts {shown(model.positive_)} from a probability of {model.threshold_:.3g}")


def _describe_effect(effect: Mapping[str, Any], low: float, high: float) -> str:
    """The curve that moves most, as bars from `low` to `high`; or its extreme categories."""
    from widemargin.tables.training.scores import format_number

    line, means = max(effect["curves"].items(), key=lambda pair: max(pair[1]) - min(pair[1]))
    values = [f"{x:.6g}" if isinstance(x, float) else x for x in effect["values"]]
    ends, bars = [0, -1], ""
    if effect["kind"] == "text":
        ends = [means.index(min(means)), means.index(max(means))]
    else:
        bars = "".join(_BARS[round(7 * (mean - low) / (high - low or 1))] for mean in means)
    first, last = (f"{format_number(means[j], is_share=bool(line))} at {values[j]}" for j in ends)
    return f"{f'P({line})' if line else 'prediction'} from {first} {bars and bars + ' '}to {last}"


def say_importance(summary: Mapping[str, Any], most: int, with_effects: bool) -> None:
    if ranking := summary.get("importance"):
        effects = summary["effects"] * with_effects
        means = [mean for effect in effects for c in effect["curves"].values() for mean in c]
        texts = {e["name"]: _describe_effect(e, min(means), max(means)) for e in effects}
        falls = list(ranking["falls"].items())[:most]
        say(f"{ranking['score']} on held-out rows falls by these points if a column is shuffled:")
        say_table((name, f"{100 * fall:z5.1f}", texts.get(name, "")) for name, fall in falls)
    for name, sides in summary.get("words", {}).items():
        if sides and with_effects:
            say(f"The most telling words in {name!r}:")
            say_table((side, ", ".join(words)) for side, words in sides.items())
    if summary.get("leak"):
        say(summary["leak"])
