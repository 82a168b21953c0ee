"""What is done with one column: a plan made from the training rows, as plain data.

Every plan has the column's `name`, its `kind` ("number", "date", "text" or "unused") and a
`note` for people. Distances are comparable between kinds: a number has unit variance, and two
categories are one unit apart along each of two axes.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from widemargin.tables.categories import MISSING, count_categories, encode_categories
from widemargin.tables.cells import tidy
from widemargin.tables.values import as_days

Plan = dict[str, Any]

MOST_CATEGORIES = 100
_FEW_ROWS = 20  # below this, distinct values are no sign of an identifier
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


def _plan_scale(name: Any, kind: str, values: np.ndarray, scale: bool, what: str) -> Plan:
    known = values[~np.isnan(values)]
    centre, spread = 0.0, 1.0
    if scale and (extent := float(np.ptp(known))):
        centre = float(known.mean())
        # Standardising would give a rare flag far more weight than a category has.
        is_flag = np.isin(known, (known.min(), known.max())).all()
        spread = extent if is_flag else float(((known - centre) / extent).std() * extent)
    missing = len(values) - len(known)
    return {
        "name": name,
        "kind": kind,
        "note": what + _gaps(missing, "given the median and a flag"),
        "median": float(np.median(known)),
        "centre": centre,
        "spread": spread,
        "flagged": missing > 0,
    }


def _counts_rows(words: str, values: np.ndarray) -> bool:
    """Whether distinct whole numbers are serial. In a sorted file, they give the answers away."""
    if _SERIAL.search(words) or (words == "column 1" and len(values) >= 5 * _FEW_ROWS):
        return True
    has_few_gaps = len(values) >= _FEW_ROWS and np.ptp(values) < 1.5 * len(values)
    return bool(has_few_gaps) and not _MEASURE.search(words)


def _plan_number(column: pd.Series, scale: bool, forced: bool) -> Plan:
    name, values = column.name, column.to_numpy()
    known = values[~np.isnan(values)]
    if not forced and (known == known.round()).all():
        words, different = _words(name), len(np.unique(known))
        if _CODE.search(words) and 2 * different <= len(known):
            return _plan_text(column, forced)
        if _CODE.search(words) or (different == len(known) and _counts_rows(words, known)):
            return unused(name, "an identifier")
    what = f"a number from {known.min():.6g} to {known.max():.6g}{', scaled' * scale}"
    return _plan_scale(name, "number", values, scale, what)


def _plan_date(column: pd.Series, scale: bool) -> Plan:
    days = as_days(column)
    known = days[~np.isnan(days)]
    cycles = {
        what: period
        for what, period in _CYCLES.items()
        if np.ptp(known) > 1.5 * period and np.ptp(known % period) > 0
    }
    span = f"a date from {column.min():%Y-%m-%d} to {column.max():%Y-%m-%d}"
    what = f"{span}, as {', '.join(['elapsed time', *cycles])}"
    return _plan_scale(column.name, "date", days, scale, what) | {"cycles": list(cycles.values())}


def _plan_text(column: pd.Series, forced: bool) -> Plan:
    name, counts = column.name, count_categories(column)
    filled = sum(counts.values())
    if len(counts) == 1 and filled == len(column):
        return unused(name, "the same in every row")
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


def make_plan(column: pd.Series, kind: str, scale: bool, forced: bool) -> Plan:
    """With `forced`, the column is used even if it looks like an identifier."""
    if not column.count():
        return unused(column.name, "empty")
    if column.count() == len(column) and column.nunique() == 1:
        return unused(column.name, "the same in every row")
    if kind == "number":
        return _plan_number(column, scale, forced)
    return _plan_date(column, scale) if kind == "date" else _plan_text(column, forced)


def feature_names(plan: Plan) -> list[str]:
    name = tidy(plan["name"])
    if plan["kind"] == "text":
        names = [f"{name}={category}" for category in plan["categories"]]
    else:
        periods = plan.get("cycles", [])
        names = [name, *(f"{name}: {f} of {p:g} days" for p in periods for f in ("sin", "cos"))]
    return names + [f"{name} is missing"] * plan["flagged"]


def apply_plan(plan: Plan, column: pd.Series, out: np.ndarray) -> None:
    """Write the column's features into `out`, which holds zeros."""
    if plan["kind"] == "text":
        codes = encode_categories(column, plan["categories"])
        missing, rows = codes == MISSING, np.flatnonzero(codes >= 0)
        out[rows, codes[rows]] = 1
    else:
        values = as_days(column) if plan["kind"] == "date" else column.to_numpy()
        missing = np.isnan(values)
        out[:, 0] = (np.where(missing, plan["median"], values) - plan["centre"]) / plan["spread"]
        for j, period in enumerate(plan.get("cycles", [])):
            angles = 2 * np.pi / period * values[~missing]
            out[~missing, 2 * j + 1 : 2 * j + 3] = np.c_[np.sin(angles), np.cos(angles)]
    if plan["flagged"]:
        out[:, -1] = missing
