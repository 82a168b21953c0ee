"""Watching a linear layer or a whole network under PyTorch's optimisers."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from widemargin.bias.driver import MAX_STEPS, recorded_steps
from widemargin.bias.limits import Limit
from widemargin.bias.losses import check_loss
from widemargin.bias.measures import Trace
from widemargin.bias.network import NetworkTrace
from widemargin.bias.norms import NormLike, as_norm
from widemargin.bias.torch_limits import Schedule
from widemargin.bias.tracing import check_test

if TYPE_CHECKING:
    import pandas as pd
    import torch


def _trained(model: Any, optimizers: Sequence[Any], kind: str) -> dict[str, Any]:
    """The model's parameters that these optimisers change."""
    for optimizer in optimizers:
        if not hasattr(optimizer, "param_groups"):
            raise TypeError(f"optimizer must be from torch.optim; got {optimizer!r}. See `trace`.")
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    owned = {id(each) for group in groups for each in group["params"] if each.requires_grad}
    trained = {name: each for name, each in model.named_parameters() if id(each) in owned}
    if not trained.keys() - {"bias"}:
        raise ValueError(
            f"The optimizer does not train this {kind}: its weights are frozen, or are not among "
            "the optimizer's parameters."
        )
    return trained


class Monitor:
    """Records a PyTorch model at log-spaced steps of its optimiser.

    It hooks `optimizer.step`, so the training loop needs no change, and takes the same course.
    Use it in a `with` block, or call `close`, to remove the hooks.

    Parameters
    ----------
    layer : torch.nn.Module
        A linear layer or a whole network, with an output for each class, or one for two classes;
        of two outputs, the difference is followed. A bias counts in the norm, as optimisers treat
        it so. A lone layer must be trained on rows of X, or `trace` and `report` raise ValueError.
    optimizer : torch.optim.Optimizer, or a list of them
        Whatever trains the weights. With several, a step is one of each.
    X, y : tensors or arrays
        All the training inputs, and their classes. In sorted order, the classes match the outputs.
    loss : str, default="logistic"
        The loss that is reported; see `widemargin.bias.trace`. `limit` takes it that its mean is
        all that is trained on.
    test : (X, y) or None, default=None
        Held-out data.

    Examples
    --------
    >>> import torch
    >>> from widemargin import bias
    >>> X, y = torch.tensor([[2.0, 1], [-3, -3]]), torch.tensor([1, 0])
    >>> layer = torch.nn.Linear(2, 2, bias=False)
    >>> optimizer = torch.optim.SGD(layer.parameters(), lr=0.5)
    >>> with bias.Monitor(layer, optimizer, X, y) as monitor:
    ...     for _ in range(100):
    ...         optimizer.zero_grad()
    ...         torch.nn.functional.cross_entropy(layer(X), y).backward()
    ...         _ = optimizer.step()
    >>> monitor.limit.norm, float(monitor.trace().accuracy[-1])
    ('l2', 1.0)
    """

    def __init__(
        self,
        layer: "torch.nn.Module",
        optimizer: "torch.optim.Optimizer | Sequence[torch.optim.Optimizer]",
        X: Any,
        y: Any,
        *,
        loss: str = "logistic",
        test: tuple[Any, Any] | None = None,
    ) -> None:
        if not hasattr(layer, "named_parameters"):
            raise TypeError(f"layer must be a torch.nn.Module; got {type(layer).__name__}.")
        import torch

        from widemargin.bias.torch_models import LayerReader, NetworkReader

        optimizers: Any = optimizer if isinstance(optimizer, list | tuple) else [optimizer]
        linear = isinstance(layer, torch.nn.Linear)
        self._model, self._kind = layer, "layer" if linear else "network"
        self._trained = _trained(layer, optimizers, self._kind)
        data = X, y, check_test(test), check_loss(loss)
        self._reader = (
            LayerReader(layer, *data) if linear else NetworkReader(layer, self._trained, *data)
        )
        self._schedule = Schedule(optimizers, self._trained.values())
        self._counts = [0] * len(optimizers)
        self._marks, self._done = set(recorded_steps(MAX_STEPS).tolist()), 0
        self._records: dict[int, Any] = {}
        self._start = [each.detach().clone() for each in self._trained.values()]
        self._inputs: Any = None  # of the last forward pass that gave the model a gradient
        self._rows, self._noisy = 0, False  # the rows behind this step; whether any step had few
        self._hooks = [layer.register_forward_hook(self._watch_pass, with_kwargs=True)]
        for place, each in enumerate(optimizers):
            self._hooks.append(each.register_step_post_hook(partial(self._count, place)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Record the last step, and stop following the optimiser."""
        if self._hooks:
            while self._hooks:
                self._hooks.pop().remove()
            self._records[self._done] = self._read(last=True)

    def _watch_pass(self, _: Any, args: Any, kwargs: Any, scores: "torch.Tensor") -> None:
        """Passes over held-out data have no backward pass, and so do not count."""
        if scores.requires_grad:
            inputs = (args or [*kwargs.values()])[0].detach()
            scores.register_hook(lambda _: self._trained_on(inputs))

    def _trained_on(self, inputs: "torch.Tensor") -> None:
        self._inputs, self._rows = inputs, self._rows + (len(inputs) if inputs.ndim > 1 else 1)

    def _read(self, last: bool = False) -> Any:
        inputs, self._inputs = self._inputs, None
        return self._reader.read(self._done, inputs, last)

    def _count(self, place: int, *_: Any) -> None:
        self._counts[place] += 1
        if min(self._counts) == self._done:
            return
        self._noisy |= 0 < self._rows < len(self._reader.task.labels)
        self._done, self._rows, self._start = self._done + 1, 0, []
        if self._done in self._marks:
            self._schedule.record(self._done)
            self._noisy |= any(
                each.training and "Dropout" in type(each).__name__ and getattr(each, "p", 0) > 0
                for each in self._model.modules()
            )
            self._records[self._done] = self._read()

    @property
    def limit(self) -> Limit:
        """What theory predicts, for the settings, batches and step sizes seen so far."""
        if self._kind == "layer":
            plain = {"weight"} if self._model.bias is None else {"weight", "bias"}
            if self._trained.keys() != plain:
                return Limit(None, "the layer is reparametrised, or its bias is not trained")
        return self._schedule.limit(self._noisy, self._reader.theory)

    def trace(self, norm: NormLike | None = None) -> Trace | NetworkTrace:
        """The steps so far. A layer's are measured in `norm`: by default the limit's, or l2."""
        records = self._records | ({self._done: self._read(last=True)} if self._hooks else {})
        if broken := [step for step, record in records.items() if record is None]:
            raise ValueError(f"The {self._kind}'s weights were not finite at step {broken[0]:,}.")
        if not all(a.equal(b) for a, b in zip(self._start, self._trained.values(), strict=False)):
            raise ValueError(
                f"The {self._kind} has changed, but this optimizer has not made a step."
            )
        return self._reader.trace(records, self.limit, norm)

    def describe(self) -> str:
        """What theory predicts, in words."""
        return self.trace().describe()

    def report(self, norms: Iterable[NormLike] | None = None) -> "pd.DataFrame":
        """By step, the margin in each norm as a share of the widest: 1 is the best possible.

        By default a layer's norms are l1, l2 and linf, and with three classes or more spectral and
        nuclear too, leaving out any that is too large to solve or whose extra is missing.
        For a network, and for features that are not separable, it is the trace's `summary`.
        """
        import pandas as pd

        path = self.trace()
        norms = [norms] if isinstance(norms, str) else norms
        if isinstance(path, NetworkTrace):
            return path.summary(norms)
        if not path.widest.separable:
            return path.summary()
        norms = path.widest.usual_norms() if norms is None else norms
        columns = {as_norm(norm).name: path.attained(norm) for norm in norms}
        return pd.DataFrame(columns, pd.Index(path.steps, name="step"))
