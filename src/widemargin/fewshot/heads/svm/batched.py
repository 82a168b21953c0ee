"""The solver's linear system in batched torch, for a GPU. No call here reads a value back."""

import torch
from torch import Tensor


def _substitute(lower: Tensor, right: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(lower, right, upper=False)
    return torch.linalg.solve_triangular(lower.mT, half, upper=True)


class BatchedSystem:
    """A `method.KKTSystem` for tensors. Bound variables keep their rows, as the identity's."""

    def __init__(self, K: Tensor, D: Tensor, free: Tensor) -> None:
        identity = torch.eye(K.shape[1], dtype=K.dtype, device=K.device)
        both = free[..., :, None] & free[..., None, :]
        blocks = torch.where(both, K[:, None] + D.diag_embed(), identity)
        self._inverses = _substitute(torch.linalg.cholesky_ex(blocks).L, identity) * both
        self._schur = torch.linalg.cholesky_ex(self._inverses.sum(1)).L

    def _divide(self, R: Tensor) -> Tensor:
        return (self._inverses @ R[..., None])[..., 0]

    def solve(self, R: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        v = _substitute(self._schur, (self._divide(R).sum(1, keepdim=True) - s).mT).mT
        return self._divide(R - v), v
