"""Heads: classifiers that are fitted to an episode's support set within the forward pass."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from widemargin.fewshot.heads.operators import episode_operator
from widemargin.fewshot.heads.svm.layer import svm_weights
from widemargin.svm import parameters as rules

# The logit of a class without examples. Minus infinity would make label smoothing's loss infinite.
ABSENT = -1e30


def _one_hot(labels: Tensor, mask: Tensor, ways: int) -> Tensor:
    if labels.is_cpu:  # a GPU would wait while they are read
        _check_labels(labels * mask, ways)
    targets = (labels[..., None] == torch.arange(ways, device=labels.device)) & mask[..., None]
    return targets.contiguous()


def _check_labels(labels: Tensor, ways: int | None = None) -> int:
    """The number of classes."""
    least, most = map(int, labels.aminmax())
    ways = most + 1 if ways is None else ways
    if least < 0 or most >= ways:
        raise ValueError(f"Labels must lie in 0 to {ways - 1}; got {least} to {most}.")
    return ways


_targets = episode_operator(_one_hot, lambda labels, mask, ways: mask.new_empty(*mask.shape, ways))


class Head(nn.Module):
    """`head(support, labels, query)` gives logits, times a learned `scale` that starts at 1.

    Shapes are (B, n, d), (B, n) and (B, m, d) in, and (B, m, k) out. Labels count from 0, and
    classes may differ in size. One without examples has probability 0, and changes no other logit.
    `mask` (B, n) is False where a support set is only padded; what stands there does not matter.
    k is `ways`, or else the largest label plus one. `vmap` and `torch.compile(fullgraph=True)` need
    `ways`, and it saves a GPU from waiting while the labels are read and checked.

    A subclass defines `scores`.

    Parameters
    ----------
    learn : str or sequence of str
        The settings that become parameters, such as `log_C`.
    **settings : float
        The head's own, by name.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> class Votes(fewshot.Head):
    ...     def scores(self, support, targets, query):
    ...         return query @ support.mT @ targets
    >>> support, query = torch.eye(2)[None], torch.tensor([[[0.1, 0.9]]])
    >>> Votes()(support, torch.tensor([[0, 1]]), query).argmax(2)
    tensor([[1]])
    """

    def __init__(self, learn: str | Sequence[str] = (), **settings: float) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(1.0))
        self._given = {name: float(value) for name, value in settings.items()}
        self._learned = (learn,) if isinstance(learn, str) else tuple(learn)
        for name in self._learned:
            if not settings.get(name):
                raise ValueError(
                    f"{type(self).__name__} can learn {' and '.join(settings)}, from a start above "
                    f"0; got {name!r} at {settings.get(name)}."
                )
            # Not a scalar, which the optimiser would keep from crossing zero.
            start = torch.tensor([math.log(settings[name])])
            self.register_parameter(f"log_{name}", nn.Parameter(start))

    def _setting(self, name: str) -> float | Tensor:
        if name in self._learned:
            return getattr(self, f"log_{name}")[0].double().exp()
        return self._given[name]

    def extra_repr(self) -> str:
        learned = [f"learn={self._learned}"] if self._learned else []
        return ", ".join([*(f"{name}={value}" for name, value in self._given.items()), *learned])

    def scores(self, support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        """The unscaled logits, for one-hot `targets` of shape (B, n, k). Padding is all zeros."""
        raise NotImplementedError

    def forward(
        self,
        support: Tensor,
        labels: Tensor,
        query: Tensor,
        ways: int | None = None,
        mask: Tensor | None = None,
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
        if mask is None:
            mask = torch.ones_like(labels, dtype=torch.bool)
        elif mask.dtype == torch.bool and mask.shape == labels.shape:
            support = torch.where(mask[..., None], support, 0)
        else:
            raise ValueError(
                f"The mask must be booleans of the labels' shape, {tuple(labels.shape)}; got "
                f"{mask.dtype} of shape {tuple(mask.shape)}."
            )
        targets = _targets(labels, mask, _check_labels(labels * mask) if ways is None else ways)
        dtype = torch.promote_types(support.dtype, torch.float32)
        device = support.device.type
        mixed = torch.is_autocast_enabled(device)  # asking is quicker than entering
        with torch.autocast(device, enabled=False) if mixed else nullcontext():
            scores = self.scores(support.to(dtype), targets.to(dtype), query.to(dtype))
        return torch.where(targets.any(1, keepdim=True), self.scale * scores, ABSENT)


class ProtoHead(Head):
    """Minus the squared distance to each class's mean (Snell et al. 2017).

    It is called as every `Head` is: `head(support, labels, query, ways=None, mask=None)`.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> support, query = torch.eye(2)[None], torch.tensor([[[0.1, 0.9]]])
    >>> fewshot.ProtoHead()(support, torch.tensor([[0, 1]]), query).argmax(2)
    tensor([[1]])
    """

    def scores(self, support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        count = targets.sum((1, 2), keepdim=True).clamp(min=1)
        centre = support.detach().sum(1, keepdim=True) / count  # so that the squares do not cancel
        support, query = support - centre, query - centre
        means = support.mT @ (targets / targets.sum(1, keepdim=True).clamp(min=1))
        squares = query.square().sum(2, keepdim=True) + means.square().sum(1, keepdim=True)
        return 2 * query @ means - squares


class RidgeHead(Head):
    """Ridge regression onto one-hot labels, in its dual form (R2-D2, Bertinetto et al. 2019).

    Parameters
    ----------
    ridge : float
        What is added to the diagonal of the support set's Gram matrix.
    learn : str or sequence of str
        The settings that become parameters, and start at the values given.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> support, query = torch.eye(2)[None], torch.tensor([[[0.1, 0.9]]])
    >>> fewshot.RidgeHead(learn="ridge")(support, torch.tensor([[0, 1]]), query).argmax(2)
    tensor([[1]])
    """

    def __init__(self, ridge: float = 50.0, *, learn: str | Sequence[str] = ()) -> None:
        rules.check_values("RidgeHead", {"ridge": ridge}, {"ridge": rules.POSITIVE})
        super().__init__(learn, ridge=ridge)

    @property
    def ridge(self) -> float | Tensor:
        return self._setting("ridge")

    def scores(self, support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        rows = support.double()  # in single precision, large features would swallow the ridge
        gram = rows @ rows.mT + self.ridge * torch.eye(rows.shape[1], device=rows.device).double()
        coefficients = torch.linalg.solve_ex(gram, targets.double()).result
        return query @ (rows.mT @ coefficients).to(query.dtype)


class SVMHead(Head):
    """The Crammer-Singer SVM without intercept (MetaOptNet, Lee et al. 2019).

    With K the support set's Gram matrix and Y its one-hot labels, A minimises
    `tr(A'(K + ridge I)A) / 2 - <Y, A>` subject to `A <= C Y` and rows that sum to 0; the logits
    are `K(query, support) A`. No optimality condition is violated by more than `tol`, and the
    derivatives are those of the exact solution. `ridge=1` is the authors' code, and 0 their paper.

    Parameters
    ----------
    C : float
        The bound on the dual variables. They are of the order of 1 / ridge at most, so a C far
        above that has no effect.
    ridge : float
        What is added to the diagonal of K.
    tol : float
        The largest violation of an optimality condition.
    learn : str or sequence of str
        The settings that become parameters, and start at the values given.

    Examples
    --------
    >>> import torch
    >>> from widemargin import fewshot
    >>> support, query = torch.eye(2)[None], torch.tensor([[[0.1, 0.9]]])
    >>> fewshot.SVMHead(learn="C")(support, torch.tensor([[0, 1]]), query).argmax(2)
    tensor([[1]])
    """

    def __init__(
        self,
        C: float = 0.1,
        ridge: float = 1.0,
        tol: float = 1e-6,
        *,
        learn: str | Sequence[str] = (),
    ) -> None:
        settings = {"C": C, "ridge": ridge, "tol": tol}
        rules.check_values("SVMHead", settings, rules.RULES | {"ridge": rules.NOT_NEGATIVE})
        super().__init__(learn, C=C, ridge=ridge)
        self.tol = float(tol)

    @property
    def C(self) -> float | Tensor:
        return self._setting("C")

    @property
    def ridge(self) -> float | Tensor:
        return self._setting("ridge")

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, tol={self.tol}"

    def scores(self, support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        return query @ svm_weights(support, targets, self.C, self.ridge, self.tol)


HEADS = {"proto": ProtoHead, "ridge": RidgeHead, "svm": SVMHead}
