"""Launching the kernels of `programs` on packed rows. Nothing here waits for the GPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch

from widemargin.cuda import programs
from widemargin.cuda.rows import Packed

MOST_JOBS = 65_535  # CUDA's limit on a grid's second axis


class Shape(NamedTuple):
    """The piece of a matrix that one program computes. Larger ones spill registers."""

    tall: int
    wide: int
    depth: int  # features at a time
    warps: int


SHAPES = {torch.float16: Shape(128, 64, 32, 8), torch.float64: Shape(64, 64, 16, 4)}


class ValueSource(NamedTuple):
    """The kernel values between two sets of packed rows, in the precision of their `terms`."""

    left: Packed
    right: Packed
    function: int
    degree: int

    @classmethod
    def join(cls, sources: Sequence[Self]) -> Self:
        """The rows of several Gram matrices of one formula, end to end."""
        if len(sources) == 1:
            return sources[0]
        packed = Packed(*map(torch.cat, zip(*(each.left for each in sources), strict=True)))
        return sources[0]._replace(left=packed, right=packed)

    @property
    def formula(self) -> tuple[int, int, int]:
        """What sources must share to be joined."""
        return self.function, self.degree, self.left.values.shape[-1]

    @property
    def shape(self) -> Shape:
        return SHAPES[self.left.values.dtype]

    def _launch(self, kernel: Any, pieces: int, jobs: torch.Tensor, *rest: torch.Tensor) -> None:
        (tall, wide, depth, warps), features = self.shape, self.left.values.shape[-1]
        kernel[pieces, len(jobs)](
            *self.left, *self.right, features, self.degree, jobs, *rest,
            self.function, tall, wide, min(depth, features),
            num_warps=warps, enable_fp_fusion=True,
        )  # fmt: skip

    def store_tiles(
        self, jobs: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor, out: torch.Tensor
    ) -> None:
        """`programs.tiles`, with a matrix of `out` for each job."""
        pieces = -(-out.shape[1] // self.shape.tall) * -(-out.shape[2] // self.shape.wide)
        self._launch(programs.tiles, pieces, jobs, rows, columns, out)

    def subtract_products(self, jobs: torch.Tensor, tallest: int, *arrays: torch.Tensor) -> None:
        """`programs.products`. The `arrays` are its rows, columns, weights and out."""
        self._launch(programs.products, -(-tallest // self.shape.tall), jobs, *arrays)

    def matrix(self, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        """K[rows, columns]. Neither may be empty."""
        out = self.left.terms.new_empty((1, len(rows), len(columns)))
        self.store_tiles(rows.new_tensor([[0, len(rows), 0, len(columns)]]), rows, columns, out)
        return out[0]
