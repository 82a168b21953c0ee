"""Laying many jobs end to end, and launching a kernel on them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from widemargin.cuda import programs
from widemargin.cuda.rows import Packed, upload

MOST_JOBS = 65_535  # CUDA's limit on a grid's second axis
_SHAPES = {torch.float32: programs.SHAPES[32], torch.float64: programs.SHAPES[64]}


class ValueSource(NamedTuple):
    """Where kernel values come from: two sets of packed rows, or a stored matrix as both."""

    left: Packed
    right: Packed
    function: int
    degree: int

    @classmethod
    def stored(cls, matrix: torch.Tensor) -> "ValueSource":
        return cls(Packed(matrix, matrix), Packed(matrix, matrix), programs.STORED.value, 0)

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: torch.Tensor) -> None:
        side, depth, warps = _SHAPES[self.left.values.dtype]
        own = *self.left, *self.right, self.left.values.shape[1], self.degree
        kernel[grid](
            *own, *arguments, self.function, side, depth, num_warps=warps, enable_fp_fusion=True
        )


def _table(
    rows: Sequence[np.ndarray], columns: Sequence[np.ndarray], matrices: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """The index, the jobs, and the size of their output: matrices, or one number a row."""
    counts = np.array([[len(run) for run in side] for side in (rows, columns)], np.int64)
    firsts = counts.cumsum().reshape(2, -1) - counts
    sizes = counts.prod(axis=0) if matrices else counts[0]
    jobs = np.column_stack([firsts[0], counts[0], firsts[1], counts[1], sizes.cumsum() - sizes])
    return np.concatenate([*rows, *columns], dtype=np.int64), jobs, int(sizes.sum())


def tiles(
    source: ValueSource, rows: Sequence[np.ndarray], columns: Sequence[np.ndarray]
) -> tuple[torch.Tensor, torch.Tensor]:
    """The matrices K[rows[p], columns[p]] end to end, and their jobs. None may be empty."""
    like, (index, jobs, size) = source.left.values, _table(rows, columns, matrices=True)
    squares = (-(-jobs[:, [1, 3]] // _SHAPES[like.dtype][0])).prod(axis=1).max()
    out, table = like.new_empty(size), upload(jobs, like.device)
    source.launch(programs.tiles, (int(squares), len(jobs)), upload(index, like.device), table, out)
    return out, table


def products(
    source: ValueSource,
    rows: Sequence[np.ndarray],
    columns: Sequence[np.ndarray],
    weights: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """K[rows[p], columns[p]] @ weights[p] for each p, with no matrix stored."""
    like, (index, jobs, size) = source.left.values, _table(rows, columns, matrices=False)
    out = like.new_zeros((size, programs.SPLITS.value), dtype=torch.float64)
    grid = triton.cdiv(int(jobs[:, 1].max()), _SHAPES[like.dtype][0]), len(jobs), out.shape[1]
    if size and len(index) > size:
        beside = np.concatenate([np.zeros(size), *weights])
        inputs = (upload(each, like.device) for each in (index, jobs, beside))
        source.launch(programs.products, grid, *inputs, out)
    return np.split(out.sum(dim=1).cpu().numpy(), jobs[1:, 4])


def smo(
    source: ValueSource,
    groups: int,
    rows: Sequence[np.ndarray],
    states: Sequence[np.ndarray],
    tols: Sequence[float],
    limits: Sequence[int],
) -> list[int]:
    """Improve each state on the tile of its rows, and return the steps that each took."""
    matrices, jobs = tiles(source, rows, rows)
    state, tolerances, steps = (
        upload(each, matrices.device)
        for each in (np.hstack(states), np.array(tols, np.float64), np.array(limits, np.int64))
    )
    block = max(256, triton.next_power_of_2(max(map(len, rows))))
    programs.smo[len(rows),](
        matrices, jobs, state, state.shape[1], groups, tolerances, steps, block,
        num_warps=max(4, block // 256), enable_fp_fusion=True,
    )  # fmt: skip
    moved, ends = state[:2].cpu().numpy(), itertools.accumulate(map(len, rows))
    for own, end in zip(states, ends, strict=True):
        own[:2] = moved[:, end - own.shape[1] : end]
    return steps.tolist()
