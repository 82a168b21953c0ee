"""What is done with one column: a plan made from the training rows, as plain data.

Every plan has the column's `name`, its `kind` ("number", "date", "text" or "unused") and a
`note` for people. Distances are comparable between kinds: a number has unit variance, and two
categories are one unit apart along each of two axes.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.tables.preparing.categories import MISSING, count_categories, encode_categories
from widemargin.tables.reading.values import as_days

Plan = dict[str, Any]

MOST_CATEGORIES = 100
_FEW_ROWS = 20  # below this, distinct values are no sign of an identifier
_FAR = 6  # standard deviations
_CYCLES = {"time of year": 365.2425, "weekday": 7.0, "time of day": 1.0}
_CODE = re.compile(r"\b(id|uuid|guid|zip|zipcode|postcode|postal code)$|^id\b")
_SERIAL = re.compile(r"(\b(no|nr|number|index|key|code|row|phone)|#)$|^(unnamed \d+|serial)$")
_MEASURE = re.compile(r"\b(year|month|week|day|hour|time|step|age|t|x)s?\b")


def _words(name: Any) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return re.sub(r"[\s_.:-]+", " ", spaced).strip().lower()


def unused(name: Any, why: str) -> Plan:
    return {"name": name, "kind": "unused", "note": f"set aside: {why}"}


def _gaps(count: int, treatment: str) -> str:
    return f"; {count:,} missing, {treatment}" if count else ""


class _Summary(NamedTuple):
    """Of a column of numbers."""

    known: int
    missing: int
    different: int
    is_whole: bool
    least: float
    greatest: float
    median: float
    mean: float
    deviation: float


def _summarise(values: np.ndarray) -> list[_Summary]:
    ordered, columns = np.sort(values, axis=0), np.arange(values.shape[1])  # gaps come last
    known = np.count_nonzero(~np.isnan(ordered), axis=0)
    least, greatest = ordered[0], ordered[known - 1, columns]
    median = (ordered[(known - 1) // 2, columns] + ordered[known // 2, columns]) / 2
    mean, extent = np.nansum(ordered, axis=0) / known.clip(1), greatest - least
    squares = np.square((ordered - mean) / np.where(extent > 0, extent, 1))
    deviation = extent * np.sqrt(np.nansum(squares, axis=0) / known.clip(1))
    different = np.count_nonzero(ordered[1:] > ordered[:-1], axis=0) + (known > 0)
    is_whole = ~(ordered > np.floor(ordered)).any(axis=0)
    fields = known, len(values) - known, different, is_whole, least, greatest, median, mean
    return list(map(_Summary._make, zip(*(f.tolist() for f in (*fields, deviation)), strict=True)))


def _plan_scale(name: Any, kind: str, column: _Summary, scale: bool, what: str) -> Plan:
    # Standardising would give a rare flag far more weight than a category has.
    spread = column.deviation if column.different > 2 else column.greatest - column.least
    return {
        "name": name,
        "kind": kind,
        "note": what + _gaps(column.missing, "given the median and a flag"),
        "median": column.median,
        "knee": 0.0,
        "centre": column.mean if scale else 0.0,
        "spread": spread if scale and spread else 1.0,
        "flagged": column.missing > 0,
    }


def _if_useless(name: Any, different: int, missing: int) -> Plan | None:
    if different + bool(missing) > 1:
        return None
    return unused(name, "the same in every row" if different else "empty")


def _damped(plan: Plan, values: np.ndarray) -> Plan:
    """A few huge values would squeeze the rest together, so arcsinh draws them in."""
    offsets = values[~np.isnan(values)] - plan["median"]
    knee = 3 * float(np.median(np.abs(offsets[offsets != 0])))
    damped = np.arcsinh(offsets / knee)
    centre = float(damped.mean())
    spread = max(float(damped.std()), float(np.abs(damped - centre).max()) / _FAR)
    note = plan["note"].replace(", scaled", ", scaled, with its long tail drawn in")
    return plan | {"knee": knee, "centre": centre, "spread": spread, "note": note}


def _counts_rows(words: str, column: _Summary) -> bool:
    """Whether whole numbers are serial. In a sorted file, those give the answers away."""
    if column.different < column.known:
        return False
    if _SERIAL.search(words) or (words == "column 1" and column.known >= 5 * _FEW_ROWS):
        return True
    has_few_gaps = column.known >= _FEW_ROWS and column.greatest - column.least < 1.5 * column.known
    return has_few_gaps and not _MEASURE.search(words)


def _plan_number(
    frame: pd.DataFrame, name: Any, column: _Summary, scale: bool, forced: bool
) -> Plan:
    if plan := _if_useless(name, column.different, column.missing):
        return plan
    if column.is_whole and not forced:
        words = _words(name)
        if _CODE.search(words) and 2 * column.different <= column.known:
            return _plan_text(frame[name], forced)
        if _CODE.search(words) or _counts_rows(words, column):
            return unused(name, "an identifier")
    what = f"a number from {column.least:.7g} to {column.greatest:.7g}{', scaled' * scale}"
    return _plan_scale(name, "number", column, scale, what)


def _plan_date(column: pd.Series, scale: bool) -> Plan:
    days = as_days(column)
    known, [summary] = days[~np.isnan(days)], _summarise(days[:, None])
    if plan := _if_useless(column.name, summary.different, summary.missing):
        return plan
    cycles = {
        what: period
        for what, period in _CYCLES.items()
        if np.ptp(known) > 1.5 * period and np.ptp(known % period) > 0
    }
    span = f"a date from {column.min():%Y-%m-%d} to {column.max():%Y-%m-%d}"
    what = f"{span}, as {', '.join(['elapsed time', *cycles])}"
    return _plan_scale(column.name, "date", summary, scale, what) | {
        "cycles": list(cycles.values())
    }


def _plan_text(column: pd.Series, forced: bool) -> Plan:
    name, counts = column.name, count_categories(column)
    filled = sum(counts.values())
    if plan := _if_useless(name, len(counts), len(column) - filled):
        return plan
    hardly_recur = len(counts) > max(_FEW_ROWS, filled / 2) or len(counts) == filled > 5
    if hardly_recur and not forced:
        is_prose = np.mean([text.count(" ") for text in counts]) >= 2
        what = "free text" if is_prose else "an identifier"
        return unused(name, f"{what}, with {len(counts):,} different values")
    kept = list(counts)[:MOST_CATEGORIES]
    pooled = f"; the {len(counts) - len(kept):,} rarest are pooled" * (len(kept) < len(counts))
    missing = len(column) - filled
    return {
        "name": name,
        "kind": "text",
        "note": f"{len(counts):,} {'categories' if len(counts) > 1 else 'category'}{pooled}"
        + _gaps(missing, "as one more"),
        "categories": kept,
        "pooled": bool(pooled),
        "flagged": missing > 0,
    }


def make_plans(
    values: pd.DataFrame, kinds: Mapping[Any, str], scale: bool, damp: bool, forced: Collection[Any]
) -> dict[Any, Plan]:
    """Columns in `forced` are used even if they look like identifiers."""
    names, plans = [name for name, kind in kinds.items() if kind == "number"], {}
    numbers = values[names].to_numpy(float)
    for name, column, summary in zip(names, numbers.T, _summarise(numbers), strict=True):
        plans[name] = plan = _plan_number(values, name, summary, scale, name in forced)
        reach = max(summary.greatest - summary.mean, summary.mean - summary.least)
        if scale and damp and plan["kind"] == "number" and reach > _FAR * plan["spread"]:
            plans[name] = _damped(plan, column)
    for name, kind in kinds.items():
        if kind == "date":
            plans[name] = _plan_date(values[name], scale)
        elif kind == "text":
            plans[name] = _plan_text(values[name], name in forced)
    return plans


def feature_names(plan: Plan) -> list[str]:
    name = str(plan["name"])
    if plan["kind"] == "text":
        names = [f"{name}={category}" for category in plan["categories"]]
    else:
        periods = plan.get("cycles", [])
        names = [name, *(f"{name}: {f} of {p:g} days" for p in periods for f in ("sin", "cos"))]
    return names + [f"{name} is missing"] * plan["flagged"]


def _scaled(values: np.ndarray, plans: list[Plan]) -> np.ndarray:
    median, knee, centre, spread = (
        np.array([plan[key] for plan in plans]) for key in ("median", "knee", "centre", "spread")
    )
    values, damped = np.where(np.isnan(values), median, values), knee > 0
    values[:, damped] = np.arcsinh((values[:, damped] - median[damped]) / knee[damped])
    return (values - centre) / spread


def _encode(plan: Plan, column: pd.Series, out: np.ndarray) -> np.ndarray:
    """Write the features of categories or dates into zeros, and say which rows are gaps."""
    if plan["kind"] == "text":
        codes = encode_categories(column, plan["categories"])
        rows = np.flatnonzero(codes >= 0)
        out[rows, codes[rows]] = 1
        return codes == MISSING
    days = as_days(column)[:, None]
    out[:, :1] = _scaled(days, [plan])
    for j, period in enumerate(plan["cycles"]):
        angles = 2 * np.pi / period * days
        out[:, 2 * j + 1 : 2 * j + 3] = np.nan_to_num(np.c_[np.sin(angles), np.cos(angles)])
    return np.isnan(days[:, 0])


def apply_plans(plans: list[Plan], values: pd.DataFrame) -> np.ndarray:
    """The features, in the order of the plans and of their `feature_names`."""
    starts = np.cumsum([0, *(len(feature_names(plan)) for plan in plans)])
    features, gaps = np.zeros((len(values), starts[-1])), np.zeros((len(values), len(plans)), bool)
    places = [j for j, plan in enumerate(plans) if plan["kind"] == "number"]
    numbers = values[[plans[j]["name"] for j in places]].to_numpy(float)
    features[:, starts[places]] = _scaled(numbers, [plans[j] for j in places])
    gaps[:, places] = np.isnan(numbers)
    for j, plan in enumerate(plans):
        if plan["kind"] != "number":
            gaps[:, j] = _encode(plan, values[plan["name"]], features[:, starts[j] : starts[j + 1]])
    flagged = np.array([plan["flagged"] for plan in plans])
    features[:, starts[1:][flagged] - 1] = gaps[:, flagged]
    return features
