"""Applying the plans of `columns` to values, which gives the features.

A column fills a few *slots* of each row: its scaled value, its cycles and its flag; or the one
feature of its category. The features are built from the slots, so a column of many categories
costs no more than a number does. Free text brings a sparse block of its own.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.tables.preparing.categories import MISSING, NEW, Categories
from widemargin.tables.preparing.columns import Plan, cell_kind
from widemargin.tables.preparing.prose import Vectoriser
from widemargin.tables.reading.values import Values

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
        return int(plan["kind"] == "text")
    return 1 + 2 * len(plan.get("cycles", ())) + plan["flagged"]


def _count_features(plan: Plan) -> int:
    if plan["kind"] == "prose":
        return len(plan["words"]) + len(plan["pieces"])
    is_text = plan["kind"] == "text"
    return len(plan["categories"]) + plan["flagged"] if is_text else _count_slots(plan)


class Scales:
    """The plans of some numbers, or of some dates, as arrays by column."""

    def __init__(self, plans: list[Plan]) -> None:
        self.median, self.knee, self.centre, self.spread = (
            np.array([plan[key] for plan in plans], float)
            for key in ("median", "knee", "centre", "spread")
        )
        self.damped = np.flatnonzero(self.knee > 0)
        self.tamed = [(j, plan) for j, plan in enumerate(plans) if "limits" in plan]

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Scale in place, and say which values were gaps."""
        for j, plan in self.tamed:
            for fill in plan["fills"]:
                values[values[:, j] == fill, j] = np.nan
            values[:, j] = values[:, j].clip(*plan["limits"])
        gaps, damped = np.isnan(values), self.damped
        np.copyto(values, self.median, where=gaps)
        if len(damped):
            offsets = values[:, damped] - self.median[damped]
            values[:, damped] = np.arcsinh(offsets / self.knee[damped])
        values -= self.centre
        values /= self.spread
        return gaps


def _fill_date(plan: Plan, scales: Scales, days: np.ndarray, slots: np.ndarray) -> None:
    angles = days[:, None] * (2 * np.pi / np.array(plan["cycles"]))
    cycles = slots[:, 1 : 1 + 2 * angles.shape[1]]
    cycles[:, ::2], cycles[:, 1::2] = np.sin(angles), np.cos(angles)
    cycles[np.isnan(days)] = 0
    slots[:, 0] = days
    gaps = scales.apply(slots[:, :1])
    if plan["flagged"]:
        slots[:, -1:] = gaps


class FeatureMaker:
    """Gives the features, in the order of the plans and of their `feature_names`.

    All that depends on the plans alone is worked out here once, so that one row is quick.
    """

    def __init__(self, plans: list[Plan]) -> None:
        self.kinds = {plan["name"]: cell_kind(plan["kind"]) for plan in plans}
        sizes = np.array([_count_slots(plan) for plan in plans])
        counts = np.array([_count_features(plan) for plan in plans])
        starts, self.firsts = sizes.cumsum() - sizes, counts.cumsum() - counts
        self.width, self.widest = int(counts.sum()), int(counts.max())
        self.is_sparse = self.width > max(_SPARSE_WIDTH, sizes.clip(1).sum() / _SPARSE_SHARE)
        features = np.arange(sizes.sum()) + (self.firsts - starts).repeat(sizes)
        self._features = features.astype(np.int32)  # by slot, the first that it can fill

        def of_kind(kind: str) -> list[int]:
            return [j for j, plan in enumerate(plans) if plan["kind"] == kind]

        numbers = of_kind("number")
        self._scales, self._numbers = Scales([plans[j] for j in numbers]), starts[numbers]
        self._flagged = np.flatnonzero(sizes[numbers] > 1)
        self._dates = [
            (plans[j], Scales([plans[j]]), slice(starts[j], starts[j] + sizes[j]))
            for j in of_kind("date")
        ]
        self._texts = [(plans[j], Categories(plans[j]["categories"])) for j in of_kind("text")]
        self._text_slots = starts[of_kind("text")]
        self._prose = [(plans[j], Vectoriser(plans[j]), self.firsts[j]) for j in of_kind("prose")]

    def _fill_slots(self, values: Values) -> np.ndarray:
        """All but those of categories."""
        slots = np.zeros((len(values.numbers), len(self._features)))
        gaps = self._scales.apply(values.numbers)
        slots[:, self._numbers] = values.numbers
        slots[:, self._numbers[self._flagged] + 1] = gaps[:, self._flagged]
        for plan, scales, own in self._dates:
            _fill_date(plan, scales, values.days[plan["name"]], slots[:, own])
        return slots

    def _from_slots(self, values: Values, sparse: bool) -> np.ndarray | sp.csr_array:
        slots = self._fill_slots(values)
        if not (self._texts or sparse):
            return slots
        indices, height = np.tile(self._features, (len(slots), 1)), len(slots)
        for (plan, categories), slot in zip(self._texts, self._text_slots, strict=True):
            codes = categories.encode(*values.texts[plan["name"]])
            codes[codes == MISSING] = len(plan["categories"]) if plan["flagged"] else NEW
            slots[:, slot] = codes >= 0
            indices[:, slot] += np.maximum(codes, 0)
        if not sparse:
            features = np.zeros((height, self.width))
            features[np.arange(height)[:, None], indices] = slots
            return features
        entries = slots.ravel(), indices.ravel(), np.arange(height + 1) * slots.shape[1]
        matrix = sp.csr_array(entries, (height, self.width))
        matrix.eliminate_zeros()
        return matrix

    def __call__(self, values: Values, sparse: bool) -> np.ndarray | sp.csr_array:
        """The numbers in `values` are scaled in place."""
        features: Any = self._from_slots(values, sparse or bool(self._prose))
        for plan, vectorise, first in self._prose:
            codes, texts = values.texts[plan["name"]]
            block = vectorise(texts)
            block = block if len(texts) == len(codes) == 1 else block[codes]
            entries = block.data, block.indices + first, block.indptr
            features = features + sp.csr_array(entries, features.shape)
        return features.toarray() if sp.issparse(features) and not sparse else features
