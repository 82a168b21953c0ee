"""Applying the plans of `columns` to values, which gives the features.

A column fills a few *slots* of each row: its scaled value, its cycles and its flag; or the one
feature of its category. The features are built from the slots, so a column of many categories
costs no more than a number does. Free text brings a sparse block of its own.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.threads import ThreadPool
from widemargin.tables.preparing.categories import MISSING, NEW, Categories
from widemargin.tables.preparing.columns import BLOCK_CELLS, Plan, cell_kind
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

    def _fill_slots(self, values: Values, rows: slice) -> np.ndarray:
        """All but those of categories."""
        numbers = values.numbers[rows].copy()
        slots, gaps = np.zeros((len(numbers), len(self._features))), self._scales.apply(numbers)
        slots[:, self._numbers] = numbers
        slots[:, self._numbers[self._flagged] + 1] = gaps[:, self._flagged]
        for plan, scales, own in self._dates:
            _fill_date(plan, scales, values.days[plan["name"]][rows], slots[:, own])
        return slots

    def _choices(self, values: Values) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each column of categories, the rows' codes, and the feature that each code fills."""
        choices = []
        for plan, categories in self._texts:
            codes, texts = values.texts[plan["name"]]
            places = categories.encode(np.arange(len(texts)), texts)
            places[places == MISSING] = len(plan["categories"]) if plan["flagged"] else NEW
            choices.append((codes, places))
        return choices

    def _from_slots(self, values: Values, sparse: bool, n_jobs: int | None) -> Any:
        """A block of rows at a time, so that nothing but the result is as large as the table."""
        height, choices = len(values.numbers), self._choices(values)
        shape = height, len(self._features) if sparse else self.width
        result, columns = np.zeros(shape), np.zeros(shape if sparse else 0, np.int32)

        def fill(start: int) -> None:
            slots = self._fill_slots(values, rows := slice(start, start + step))
            indices = np.tile(self._features, (len(slots) if choices else 1, 1))
            for (codes, places), slot in zip(choices, self._text_slots, strict=True):
                slots[:, slot] = (chosen := places[codes[rows]]) >= 0
                indices[:, slot] += np.maximum(chosen, 0)
            if sparse:
                result[rows], columns[rows] = slots, indices
            elif choices:
                result[rows][np.arange(len(slots))[:, None], indices] = slots
            else:
                result[rows] = slots

        step = 1 + BLOCK_CELLS // (1 + len(self._features))
        with ThreadPool(n_jobs) as pool:
            pool.map(fill, range(0, height, step), height // step + 1)
        if not sparse:
            return result
        starts = np.arange(height + 1, dtype=sp.get_index_dtype(maxval=result.size)) * shape[1]
        matrix = sp.csr_array((result.ravel(), columns.ravel(), starts), (height, self.width))
        matrix.eliminate_zeros()
        return matrix

    def __call__(self, values: Values, sparse: bool, n_jobs: int | None = 1) -> Any:
        features = self._from_slots(values, sparse or bool(self._prose), n_jobs)
        for plan, vectorise, first in self._prose:
            codes, texts = values.texts[plan["name"]]
            block = vectorise(texts)
            block = block if len(texts) == len(codes) == 1 else block[codes]
            entries = block.data, block.indices + first, block.indptr
            features = features + sp.csr_array(entries, features.shape)
        return features.toarray() if sp.issparse(features) and not sparse else features
