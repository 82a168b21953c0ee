"""Applying the plans of `columns` to values, which gives the features.

A column fills a few *slots* of each row: its scaled value, its cycles and its flag; or the one
feature of its category. The features are built from the slots, so a column of many categories
costs no more than a number does. Free text brings a sparse block of its own.
"""

from itertools import groupby

import numpy as np
import pandas as pd
import scipy.sparse as sp

from widemargin.tables.cells import distinct
from widemargin.tables.preparing.categories import MISSING, NEW, encode_categories
from widemargin.tables.preparing.columns import Plan
from widemargin.tables.preparing.prose import vectorise
from widemargin.tables.reading.values import as_days

_SPARSE_WIDTH, _SPARSE_SHARE = 200, 0.2  # features, and the share that a row fills


def feature_names(plan: Plan) -> list[str]:
    name = str(plan["name"])
    if plan["kind"] == "prose":
        words, pieces = plan["words"], plan["pieces"]
        return [f"{name}: {word}" for word in words] + [f"{name}: [{piece}]" for piece in pieces]
    if plan["kind"] == "text":
        names = [f"{name}={category}" for category in plan["categories"]]
    else:
        periods = plan.get("cycles", [])
        names = [name, *(f"{name}: {f} of {p:g} days" for p in periods for f in ("sin", "cos"))]
    return names + [f"{name} is missing"] * plan["flagged"]


def feature_kinds(plan: Plan) -> np.ndarray:
    others = {"text": "category", "prose": "prose"}.get(plan["kind"])
    return np.repeat([others or "number", others or "flag"], [1, _count_features(plan) - 1])


def _count_slots(plan: Plan) -> int:
    if plan["kind"] in ("text", "prose"):
        return 1
    return 1 + 2 * len(plan.get("cycles", ())) + plan["flagged"]


def _count_features(plan: Plan) -> int:
    if plan["kind"] == "prose":
        return len(plan["words"]) + len(plan["pieces"])
    is_text = plan["kind"] == "text"
    return len(plan["categories"]) + plan["flagged"] if is_text else _count_slots(plan)


def count_features(plans: list[Plan]) -> int:
    return sum(map(_count_features, plans))


def are_sparse(plans: list[Plan]) -> bool:
    """Whether the features are so many, and so seldom filled, that an array would waste memory."""
    return count_features(plans) > max(_SPARSE_WIDTH, sum(map(_count_slots, plans)) / _SPARSE_SHARE)


def _scale(values: np.ndarray, plans: list[Plan]) -> np.ndarray:
    """Scale in place, and say which values were gaps."""
    for j, plan in enumerate(plans):
        if "limits" in plan:
            column = np.where(np.isin(values[:, j], plan["fills"]), np.nan, values[:, j])
            values[:, j] = column.clip(*plan["limits"])
    median, knee, centre, spread = (
        np.array([plan[key] for plan in plans]) for key in ("median", "knee", "centre", "spread")
    )
    gaps, damped = np.isnan(values), knee > 0
    np.copyto(values, median, where=gaps)
    values[:, damped] = np.arcsinh((values[:, damped] - median[damped]) / knee[damped])
    values -= centre
    values /= spread
    return gaps


def _fill_date(plan: Plan, days: np.ndarray, slots: np.ndarray) -> None:
    for j, period in enumerate(plan["cycles"]):
        angles = 2 * np.pi / period * days
        slots[:, 2 * j + 1 : 2 * j + 3] = np.nan_to_num(np.c_[np.sin(angles), np.cos(angles)])
    slots[:, 0] = days
    gaps = _scale(slots[:, :1], [plan])
    if plan["flagged"]:
        slots[:, -1:] = gaps


def _from_slots(plans: list[Plan], values: pd.DataFrame, sparse: bool) -> np.ndarray | sp.csr_array:
    sizes = np.array([_count_slots(plan) for plan in plans])
    starts, height, width = sizes.cumsum() - sizes, len(values), count_features(plans)
    slots = np.zeros((height, sizes.sum()))

    places = [j for j, plan in enumerate(plans) if plan["kind"] == "number"]
    numbers = values[[plans[j]["name"] for j in places]].to_numpy(float, copy=True)
    gaps, flagged = _scale(numbers, [plans[j] for j in places]), sizes[places] > 1
    slots[:, starts[places]], slots[:, starts[places][flagged] + 1] = numbers, gaps[:, flagged]
    del numbers

    choices = {}  # by slot, which of its column's features each row fills
    for plan, start, size in zip(plans, starts, sizes, strict=True):
        if plan["kind"] == "date":
            _fill_date(plan, as_days(values[plan["name"]]), slots[:, start : start + size])
        elif plan["kind"] == "text":
            codes = encode_categories(values[plan["name"]], plan["categories"])
            codes[codes == MISSING] = len(plan["categories"]) if plan["flagged"] else NEW
            slots[:, start], choices[start] = codes >= 0, codes.clip(0).astype(np.int32)
    if not (choices or sparse):
        return slots

    extra = np.array([_count_features(plan) for plan in plans]) - sizes
    first = np.arange(sizes.sum()) + (extra.cumsum() - extra).repeat(sizes)
    indices = np.tile(first.astype(np.int32), (height, 1))
    for slot, codes in choices.items():
        indices[:, slot] += codes
    row_starts = np.arange(height + 1) * slots.shape[1]
    features = sp.csr_array((slots.ravel(), indices.ravel(), row_starts), (height, width))
    if not sparse:
        return features.toarray()
    features.eliminate_zeros()
    return features


def _from_prose(plan: Plan, column: pd.Series) -> sp.csr_array:
    codes, texts = distinct(column)
    return vectorise(plan, texts)[codes]


def apply_plans(plans: list[Plan], values: pd.DataFrame, sparse: bool) -> np.ndarray | sp.csr_array:
    """The features, in the order of the plans and of their `feature_names`."""
    if not any(plan["kind"] == "prose" for plan in plans):
        return _from_slots(plans, values, sparse)
    blocks = []
    for is_prose, run in groupby(plans, lambda plan: plan["kind"] == "prose"):
        if is_prose:
            blocks += [_from_prose(plan, values[plan["name"]]) for plan in run]
        else:
            blocks.append(_from_slots([*run], values, sparse=True))
    features = sp.hstack(blocks, format="csr")
    return features if sparse else features.toarray()
