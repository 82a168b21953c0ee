"""Heads: classifiers that are fitted to an episode's support set within the forward pass."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from widemargin.fewshot.heads.svm.layer import svm_weights
from widemargin.svm import parameters as rules

# The logit of a class without examples. Minus infinity would make label smoothing's loss infinite.
ABSENT = -1e30


class Head(nn.Module):
    """`head(support, labels, query)` gives logits, times a learned `scale` that starts at 1.

    Shapes are (B, n, d), (B, n) and (B, m, d) in, and (B, m, k) out. Labels count from 0, and
    classes may differ in size. One without examples has probability 0, and changes no other logit.
    k is `ways`, or else the largest label plus one; giving `ways` saves a GPU from waiting while
    the labels are read and checked.
    """

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(1.0))

    def scores(self, support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        """The unscaled logits, for one-hot `targets` of shape (B, n, k)."""
        raise NotImplementedError

    def forward(
        self, support: Tensor, labels: Tensor, query: Tensor, ways: int | None = None
    ) -> Tensor:
        if not (
            support.ndim == query.ndim == 3
            and labels.shape == support.shape[:2]
            and query.shape[::2] == support.shape[::2]
            and labels.numel()
        ):
            raise ValueError(
                "A head takes support (B, n, d), labels (B, n) and query (B, m, d); got "
                f"{tuple(support.shape)}, {tuple(labels.shape)} and {tuple(query.shape)}."
            )
        if labels.is_floating_point():
            raise ValueError(f"Labels must be integers; got {labels.dtype}.")
        if ways is None or labels.is_cpu:
            least, most = map(int, labels.aminmax())
            ways = most + 1 if ways is None else ways
            if least < 0 or most >= ways:
                raise ValueError(f"Labels must lie in 0 to {ways - 1}; got {least} to {most}.")
        dtype = torch.promote_types(support.dtype, torch.float32)
        targets = labels[..., None] == torch.arange(ways, device=labels.device)
        device = support.device.type
        mixed = torch.is_autocast_enabled(device)  # asking is quicker than entering
        with torch.autocast(device, enabled=False) if mixed else nullcontext():
            scores = self.scores(support.to(dtype), targets.to(dtype), query.to(dtype))
        return torch.where(targets.any(1, keepdim=True), self.scale * scores, ABSENT)


class ProtoHead(Head):
    """Minus the squared distance to each class's mean (Snell et al. 2017)."""

    def scores(self, support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        centre = support.mean(1, keepdim=True).detach()  # so that the squares below do not cancel
        support, query = support - centre, query - centre
        means = support.mT @ (targets / targets.sum(1, keepdim=True).clamp(min=1))
        squares = query.square().sum(2, keepdim=True) + means.square().sum(1, keepdim=True)
        return 2 * query @ means - squares


class RidgeHead(Head):
    """Ridge regression onto one-hot labels, in its dual form (R2-D2, Bertinetto et al. 2019)."""

    def __init__(self, ridge: float = 50.0) -> None:
        super().__init__()
        rules.check_values("RidgeHead", locals(), {"ridge": rules.POSITIVE})
        self.ridge = float(ridge)

    def extra_repr(self) -> str:
        return f"ridge={self.ridge}"

    def scores(self, support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        rows = support.double()  # in single precision, large features would swallow the ridge
        gram = rows @ rows.mT + self.ridge * torch.eye(rows.shape[1], device=rows.device)
        coefficients = torch.linalg.solve_ex(gram, targets.double()).result
        return query @ (rows.mT @ coefficients).to(query.dtype)


class SVMHead(Head):
    """The Crammer-Singer SVM without intercept (MetaOptNet, Lee et al. 2019).

    With K the support set's Gram matrix and Y its one-hot labels, A minimises
    `tr(A'(K + ridge I)A) / 2 - <Y, A>` subject to `A <= C Y` and rows that sum to 0; the logits
    are `K(query, support) A`. No optimality condition is violated by more than `tol`, and the
    derivatives are those of the exact solution. `ridge=1` is the authors' code, and 0 their paper.
    """

    def __init__(self, C: float = 0.1, ridge: float = 1.0, tol: float = 1e-6) -> None:
        super().__init__()
        rules.check_values("SVMHead", locals(), rules.RULES | {"ridge": rules.NOT_NEGATIVE})
        self.C, self.ridge, self.tol = float(C), float(ridge), float(tol)

    def extra_repr(self) -> str:
        return f"C={self.C}, ridge={self.ridge}, tol={self.tol}"

    def scores(self, support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        return query @ svm_weights(support, targets, self.C, self.ridge, self.tol)


HEADS = {"proto": ProtoHead, "ridge": RidgeHead, "svm": SVMHead}
