"""What is done with one column: a plan made from the training rows, as plain data.

Every plan has the column's `name`, a `note` for people, and its `kind`: "number", "date", "text"
(categories), "prose" (free text) or "unused". Distances are comparable between kinds: a number has
unit variance, and two categories are one unit apart along each of two axes. `features` applies
the plans.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin.runtime.threads import ThreadPool
from widemargin.tables.preparing import identifiers
from widemargin.tables.preparing.categories import count_categories
from widemargin.tables.preparing.prose import learn_terms
from widemargin.tables.preparing.scaling import has_unit_rows, tame_limits
from widemargin.tables.reading.values import as_days
from widemargin.tuning.wild_values import CODES, find_wild, is_fill

Plan = dict[str, Any]

_COMMONEST, _MOST_CATEGORIES = 100, 20_000  # beyond the commonest, a category must recur to count
_RECURRING = 3  # rows
BLOCK_CELLS = 1 << 18  # that one thread works on at a time; they fit in its cache
_FAR = 6  # standard deviations
_CYCLES = {"time of year": 365.2425, "weekday": 7.0, "time of day": 1.0}


def unused(name: Any, why: str) -> Plan:
    return {"name": name, "kind": "unused", "note": f"set aside: {why}"}


def cell_kind(kind: str) -> str:
    """How the cells of a column of this kind are read."""
    return "text" if kind == "prose" else kind


def grouping(name: Any) -> Plan:
    return unused(name, "an identifier of groups of rows") | {"groups": True}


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
    widest_gap: float


def _summarise(values: np.ndarray) -> list[_Summary]:
    ordered, columns = np.array(values, order="F"), np.arange(values.shape[1])
    ordered.sort(axis=0)  # gaps come last
    known = np.count_nonzero(~np.isnan(ordered), axis=0)
    least, greatest = ordered[0].copy(), ordered[known - 1, columns]
    median = (ordered[(known - 1) // 2, columns] + ordered[known // 2, columns]) / 2
    is_whole = ~(ordered > (scratch := np.floor(ordered))).any(axis=0)
    steps = np.subtract(ordered[1:], ordered[:-1], out=scratch[1:])
    different = np.count_nonzero(steps > 0, axis=0) + (known > 0)
    widest_gap, extent = np.fmax.reduce(steps, axis=0, initial=0), greatest - least
    ordered[gaps := np.isnan(ordered)] = 0
    mean = ordered.sum(axis=0) / known.clip(1)
    ordered -= mean
    ordered /= np.where(extent > 0, extent, 1)
    ordered[gaps] = 0
    deviation = extent * np.sqrt(np.square(ordered, out=ordered).sum(axis=0) / known.clip(1))
    fields = known, len(values) - known, different, is_whole, least, greatest, median, mean
    spreads = deviation, widest_gap
    return list(map(_Summary._make, zip(*(f.tolist() for f in fields + spreads), strict=True)))


def _summarise_in_blocks(values: np.ndarray, n_jobs: int | None) -> list[_Summary]:
    step = 1 + BLOCK_CELLS // len(values)
    blocks = [values[:, first : first + step] for first in range(0, values.shape[1], step)]
    with ThreadPool(n_jobs) as pool:
        # Each thread holds two more copies of its block, so only a third of them are under way.
        return [*chain.from_iterable(pool.map(_summarise, blocks, len(blocks) // 3))]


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


def _tamed(values: np.ndarray, column: _Summary) -> tuple[np.ndarray, _Summary, Plan]:
    """Fill values become gaps, and other wild values are pulled in, so that they set no scale."""
    has_gap = 3 * column.widest_gap > column.greatest - column.least
    is_suspect = has_gap or -column.least in CODES
    if column.different < 3 or not (is_suspect and (wild := find_wild(values)).any()):
        return values, column, {}
    low, high = tame_limits(ordinary := values[~wild])
    fills = np.unique(values[wild & is_fill(values)])
    values = np.where(np.isin(values, fills), np.nan, values)
    limits = [
        low if (values < np.nanmin(ordinary)).any() else -np.inf,
        high if (values > np.nanmax(ordinary)).any() else np.inf,
    ]
    values = values.clip(limits[0], limits[1])
    return values, _summarise(values[:, None])[0], {"fills": fills.tolist(), "limits": limits}


def _plan_unless_number(frame: pd.DataFrame, name: Any, column: _Summary) -> Plan | None:
    """The plan for whole numbers that name things, and do not measure them."""
    if identifiers.is_code(name):
        recurs = 2 * column.different <= column.known
        return _plan_text(frame[name], None) if recurs else unused(name, "an identifier")
    is_serial = column.different == column.known and identifiers.counts_rows(
        name, frame[name].dropna().to_numpy(float)
    )
    return unused(name, "an identifier") if is_serial else None


def _plan_number(name: Any, values: np.ndarray, column: _Summary, scale: bool, damp: bool) -> Plan:
    what = f"a number from {column.least:.7g} to {column.greatest:.7g}{', scaled' * scale}"
    values, column, taming = _tamed(values, column) if scale else (values, column, {})
    if taming:
        what += "".join(f"; {fill:.7g} marks a gap" for fill in taming["fills"])
        what += "".join(f"; held at {x:.7g}" for x in taming["limits"] if np.isfinite(x))
    plan = _plan_scale(name, "number", column, scale, what) | taming
    reach = max(column.greatest - column.mean, column.mean - column.least)
    return _damped(plan, values) if scale and damp and reach > _FAR * plan["spread"] else plan


def _plan_date(column: pd.Series, scale: bool, elapsed: bool) -> Plan:
    days = as_days(column)
    [summary] = _summarise(days[:, None])
    if plan := _if_useless(column.name, summary.different, summary.missing):
        return plan
    days, summary, taming = _tamed(days, summary)  # such as 9999-12-31, for "never"
    known = days[~np.isnan(days)]
    cycles = {
        what: period
        for what, period in _CYCLES.items()
        if np.ptp(known) > 1.5 * period and np.ptp(known % period) > 0
    }
    if not (elapsed or cycles):
        return unused(column.name, "a date with no cycle")
    span = f"a date from {column.min():%Y-%m-%d} to {column.max():%Y-%m-%d}"
    what = f"{span}, as {', '.join(['elapsed time'] * elapsed + [*cycles])}"
    plan = _plan_scale(column.name, "date", summary, scale, what)
    plan["spread"] = plan["spread"] if elapsed else np.inf
    return plan | taming | {"cycles": list(cycles.values())}


def _plan_prose(name: Any, texts: list[str]) -> Plan:
    terms = learn_terms(texts)
    sizes = len(terms["words"]), len(terms["pieces"])
    if not any(sizes):
        return unused(name, "free text in which nothing recurs")
    note = f"free text, as tf-idf of {sizes[0]:,} words and pairs"
    note += f", and {sizes[1]:,} pieces of words" * bool(sizes[1])
    return {"name": name, "kind": "prose", "note": note} | terms


def _plan_text(column: pd.Series, forced: str | None) -> Plan:
    """Categories, free text or an identifier, unless one of the first two is `forced`."""
    name, counts = column.name, count_categories(column)
    filled = sum(counts.values())
    if plan := _if_useless(name, len(counts), len(column) - filled):
        return plan
    hardly_recur = len(counts) > max(identifiers.FEW, filled / 2) or len(counts) == filled > 5
    are_many = hardly_recur or len(counts) > _COMMONEST
    if forced == "prose" or (are_many and not forced and identifiers.is_prose(name, [*counts])):
        return _plan_prose(name, [*counts])
    recurring = [rows for rows in counts.values() if rows >= _RECURRING]
    has_long_tail = len(recurring) > _COMMONEST and sum(recurring) > filled / 4
    if hardly_recur and not (forced or has_long_tail):
        return unused(name, f"an identifier, with {len(counts):,} different values")
    kept = list(counts)[: np.clip(len(recurring), _COMMONEST, _MOST_CATEGORIES)]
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
    values: pd.DataFrame,
    kinds: Mapping[Any, str],
    scale: bool,
    damp: bool,
    elapsed: bool,
    forced: Mapping[Any, str],
    n_jobs: int | None,
) -> dict[Any, Plan]:
    """Columns in `forced` are used as the kind given there, even if they look like identifiers."""
    named = identifiers.find_by_name(values, [name for name in kinds if name not in forced])
    plans = {name: grouping(name) for name in named}
    names = [name for name, kind in kinds.items() if kind == "number" and name not in plans]
    numbers, measures = values[names].to_numpy(float), {}
    summaries = _summarise_in_blocks(numbers, n_jobs)
    for j, (name, column) in enumerate(zip(names, summaries, strict=True)):
        plan = _if_useless(name, column.different, column.missing)
        if not plan and column.is_whole and name not in forced:
            plan = _plan_unless_number(values, name, column)
        if plan:
            plans[name] = plan
        else:
            measures[j] = column
    if scale and len(measures) > identifiers.FEW:
        scale_numbers = not has_unit_rows(numbers[:: 1 + len(numbers) // 1000, list(measures)])
    else:
        scale_numbers = scale
    for j, column in measures.items():
        plans[names[j]] = _plan_number(names[j], numbers[:, j], column, scale_numbers, damp)
    for name in (name for name in kinds if name not in plans):
        is_date = kinds[name] == "date"
        plans[name] = (
            _plan_date(values[name], scale, elapsed)
            if is_date
            else _plan_text(values[name], forced.get(name))
        )
    return plans
