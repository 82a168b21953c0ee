"""A table's inputs, and the features that `tables.preparing.features` makes of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.export.onnx.categories import find_categories
from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.export.onnx.prose import prose_features
from widemargin.export.refusal import ExportError
from widemargin.tables.preparing.categories import MISSING, NEW
from widemargin.tables.preparing.columns import Plan
from widemargin.tables.preparing.encoder import TableEncoder
from widemargin.tables.preparing.features import Scales
from widemargin.tables.reading.units import PERCENT
from widemargin.tables.reading.values import DAY_SECONDS, LARGEST, ValueParser

OUTPUTS = "prediction", "probabilities"
DTYPES = {"number": np.float64, "date": np.float64, "text": object, "prose": object}

Block = tuple[Tensor, Any]  # values by row and feature, and the places of those features


def input_name(plan: Plan) -> str:
    """The column's name. ONNX lets no input share that of an output."""
    name = str(plan["name"])
    return name if name and name not in OUTPUTS else f"{name} (input)".lstrip()


def _note(plan: Plan, parser: ValueParser) -> str:
    """What the caller must know to fill the input."""
    unit = parser.habits.get("units", {}).get(plan["name"])
    if plan["kind"] == "number" and unit:
        return "a fraction: 12% is 0.12" if unit == PERCENT else f"in {unit}"
    return "seconds since 1970, UTC" if plan["kind"] == "date" else ""


def _scale(g: Graph, x: Tensor, plans: list[Plan]) -> tuple[Tensor, Tensor]:
    """As `Scales.apply`: the scaled values, and 1 for each gap."""
    scales = Scales(plans)
    if scales.tamed:
        fills = np.full((max(len(plan["fills"]) for _, plan in scales.tamed), len(plans)), np.nan)
        low, high = np.full((2, len(plans)), [[-np.inf], [np.inf]])
        for j, plan in scales.tamed:
            fills[: len(plan["fills"]), j], (low[j], high[j]) = plan["fills"], plan["limits"]
        for fill in fills:
            x = g.Where(g.Equal(x, fill), np.nan, x)
        x = g.Where(x < low, low, g.Where(x > high, high, x))
    gaps = g.IsNaN(x)
    x = g.Where(gaps, scales.median, x)
    if len(scales.damped):
        is_damped = scales.knee > 0
        t = (x - scales.median) / np.where(is_damped, scales.knee, 1.0)
        arcsinh = g.Sign(t) * g.Log(abs(t) + g.Sqrt(t * t + 1.0))  # Asinh is float32 only
        x = g.Where(is_damped, arcsinh, x)
    return (x - scales.centre) / scales.spread, gaps.astype(float)


def _numbers(g: Graph, x: Tensor, plans: list[Plan], firsts: np.ndarray) -> list[Block]:
    """Numbers, or dates in days: the value, any cycles, and a flag."""
    scaled, gaps = _scale(g, x, plans)
    blocks: list[Block] = [(scaled, firsts)]
    cycles = [plan.get("cycles", []) for plan in plans]
    if len(owners := np.arange(len(plans)).repeat([2 * len(own) for own in cycles])):
        speeds = 2 * np.pi / np.concatenate(cycles).repeat(2)
        phases = np.resize([0, np.pi / 2], len(owners))  # older runtimes have no Cos of doubles
        waves = g.Sin(x[:, owners] * speeds + phases)
        places = firsts[owners] + 1 + np.arange(len(owners)) - owners.searchsorted(owners)
        blocks.append((g.Where(g.IsNaN(waves), 0.0, waves), places))
    if len(flagged := np.flatnonzero([plan["flagged"] for plan in plans])):
        blocks.append((gaps[:, flagged], [firsts[j] + 1 + 2 * len(cycles[j]) for j in flagged]))
    return blocks


def _one_hot(g: Graph, codes: Tensor, plans: list[Plan], firsts: np.ndarray) -> Block:
    flags = np.array([len(plan["categories"]) if plan["flagged"] else NEW for plan in plans])
    codes = g.Where(g.Equal(codes, MISSING), flags, codes)
    return (codes >= 0).astype(float), g.Max(codes, 0) + firsts


def table_inputs(g: Graph, encoder: TableEncoder) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Declare the inputs. Returns their length, and what gives the features of some rows."""
    plans, maker = encoder.used_plans, encoder.maker
    parser, names = ValueParser(habits=encoder.habits_), [input_name(plan) for plan in plans]
    for plan, name in zip(plans, names, strict=True):
        if plan["kind"] not in DTYPES:
            raise ExportError(f"The column {name!r} is of a kind that cannot be exported.")
        if names.count(name) > 1:
            raise ExportError(
                f"More than one column is called {name!r}; inputs need their own names."
            )
    inputs = [
        g.input(name, DTYPES[plan["kind"]], note=_note(plan, parser))
        for plan, name in zip(plans, names, strict=True)
    ]

    def features(rows: Tensor) -> Tensor:
        result = g.full(0.0, rows.length(), maker.width)
        for kind in DTYPES:
            if not (own := [j for j, plan in enumerate(plans) if plan["kind"] == kind]):
                continue
            x = g.Concat(*(inputs[j][rows][:, None] for j in own), axis=1)
            for values, places in blocks(kind, x, [plans[j] for j in own], maker.firsts[own]):
                result = g.ScatterElements(
                    result, g.Expand(places, g.Shape(values)), values, axis=1
                )
        return result

    def blocks(kind: str, x: Tensor, own: list[Plan], firsts: np.ndarray) -> list[Block]:
        if kind == "text":
            return [_one_hot(g, find_categories(g, x, own, parser.missing), own, firsts)]
        if kind == "prose":
            found = (prose_features(g, x[:, j], plan, parser.missing) for j, plan in enumerate(own))
            return [
                (values, g.Range(first, values.length(1) + first, 1))
                for values, first in zip(found, firsts, strict=True)
            ]
        x = g.checked(x, ~(abs(x) > LARGEST), f"a {kind} is infinite, or above {LARGEST:g} in size")
        if kind == "date":
            return _numbers(g, g.Round(x) / DAY_SECONDS, own, firsts)
        for mark in filter(np.isfinite, parser.missing_numbers):
            x = g.Where(g.Equal(x, mark), np.nan, x)
        return _numbers(g, x, own, firsts)

    lengths = g.vector(*(each.length() for each in inputs))
    are_equal = g.Equal(lengths, lengths[0])
    rows = g.checked(lengths.astype(float), are_equal, "the columns differ in length")[0]
    return rows.astype(np.int64), features
