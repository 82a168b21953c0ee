"""Watching a linear layer under a PyTorch optimiser."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.metrics import euclidean_distances, pairwise_distances_argmin

from widemargin.bias.driver import MAX_STEPS, recorded_steps
from widemargin.bias.measures import Trace
from widemargin.bias.norms import NormLike, as_norm
from widemargin.bias.optimizers import Limit
from widemargin.bias.task import longest_row
from widemargin.bias.tracing import Experiment, check_loss

if TYPE_CHECKING:
    import pandas as pd
    import torch

_CHECKED_ROWS = 64  # of a recorded step's batch
# Features that are computed again may differ by this share of the rows' spread, as in TF32; and by
# so many roundings, as in half precision.
_DRIFT, _ROUNDINGS = 1e-3, 2


def _array(values: Any) -> Any:
    """A copy on the CPU, if this is a tensor; NumPy lacks some of PyTorch's float types."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return (values.double() if values.is_floating_point() else values).numpy().copy()


def _check_trains(optimizer: Any, layer: "torch.nn.Linear") -> None:
    if not hasattr(optimizer, "param_groups"):
        raise TypeError(f"optimizer must be from torch.optim; got {optimizer!r}. See `trace`.")
    owned = {id(each) for group in optimizer.param_groups for each in group["params"]}
    weights = (each for each in layer.parameters() if each is not layer.bias)
    if not any(id(each) in owned and each.requires_grad for each in weights):
        raise ValueError(
            "The optimizer does not train this layer: the layer's weights are frozen, or are not "
            "among its parameters."
        )


class Monitor:
    """Records a linear layer's weights at log-spaced steps of any `torch.optim` optimiser.

    It hooks `optimizer.step`, so the training loop needs no change. Use it in a `with` block,
    or call `close`, to remove the hooks. A margin is of fixed features, so it also checks what
    the layer is trained on: if that is not rows of X, `trace` and `report` raise ValueError.

    Parameters
    ----------
    layer : torch.nn.Linear
        With an output for each class, or one for two classes; of two outputs, the difference is
        followed. Its bias, if it has one, counts in the norm, as optimisers treat it so.
    optimizer : torch.optim.Optimizer
        The one that trains the layer's weights.
    X, y : tensors or arrays
        The fixed features that the layer is trained on, and their classes. In sorted order, the
        classes match the layer's outputs.
    loss : str, default="logistic"
        The loss that `trace` reports; see `widemargin.bias.trace`.
    test : (X, y) or None, default=None
    """

    def __init__(
        self,
        layer: "torch.nn.Linear",
        optimizer: "torch.optim.Optimizer",
        X: Any,
        y: Any,
        *,
        loss: str = "logistic",
        test: tuple[Any, Any] | None = None,
    ) -> None:
        if getattr(getattr(layer, "weight", None), "ndim", 0) != 2:
            raise TypeError(f"layer must be a torch.nn.Linear; got {type(layer).__name__}.")
        _check_trains(optimizer, layer)
        self._layer, self._loss = layer, check_loss(loss)
        held_out: Any = test and tuple(map(_array, test))
        y = np.asarray(_array(y))
        y = y[:, 0] if y.shape[1:] == (1,) else y  # as binary losses take it
        self._experiment = Experiment(_array(X), y, intercept=layer.bias is not None, test=held_out)
        task = self._experiment.task
        outputs, features = layer.weight.shape
        width, classes = task.X.shape[1] - task.constant, len(task.classes)
        if features != width or outputs not in (classes, task.outputs):
            raise ValueError(
                f"The layer has {features} inputs and {outputs} outputs, but the data has "
                f"{width} features and {classes} classes."
            )
        self._marks, self._done = set(recorded_steps(MAX_STEPS).tolist()), 0
        self._records: dict[int, np.ndarray] = {}
        self._start = self._weights()
        self._inputs: Any = None  # of the last forward pass that gave the layer a gradient
        self._moved_at: int | None = None
        self._hooks = [
            optimizer.register_step_post_hook(self._count),
            layer.register_forward_hook(self._keep_inputs, with_kwargs=True),
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Record the last step, and stop following the optimiser."""
        if self._hooks:
            self._record()
        while self._hooks:
            self._hooks.pop().remove()

    def _weights(self) -> np.ndarray:
        weights, bias = _array(self._layer.weight), _array(self._layer.bias)
        weights = weights if bias is None else np.column_stack([weights, bias])
        # Two outputs make one classifier: their difference.
        weights = weights[1] - weights[0] if len(weights) == 2 else weights
        return weights.reshape(self._experiment.task.shape)

    def _keep_inputs(self, _: Any, args: Any, kwargs: Any, scores: "torch.Tensor") -> None:
        """Passes over held-out data have no backward pass, and so are not kept."""
        if scores.requires_grad:
            inputs = (args or [*kwargs.values()])[0].detach()
            scores.register_hook(lambda _: setattr(self, "_inputs", inputs))

    def _are_rows_of_X(self, inputs: "torch.Tensor") -> bool:
        import torch

        rows = inputs.to_dense().reshape(-1, inputs.shape[-1])
        rows = _array(rows[:: 1 + len(rows) // _CHECKED_ROWS])
        if not np.isfinite(rows).all():
            return False
        X = self._experiment.task.X[:, : rows.shape[1]]  # without the constant feature
        errors = np.linalg.norm(rows - X[pairwise_distances_argmin(rows, X)], axis=1)
        spread = euclidean_distances(X[:1], X).max()
        rounding = _ROUNDINGS * torch.finfo(inputs.dtype).eps * longest_row(rows)
        return bool(errors.max() <= _DRIFT * spread + rounding)

    def _record(self) -> None:
        self._records[self._done] = self._weights()
        self._check_inputs()

    def _check_inputs(self) -> None:
        if self._moved_at is None and self._inputs is not None:
            self._moved_at = None if self._are_rows_of_X(self._inputs) else self._done
        self._inputs = None

    def _count(self, *_: Any) -> None:
        self._done += 1
        if self._done in self._marks:
            self._record()

    def trace(self, norm: NormLike = "l2") -> Trace:
        """The steps so far, measured in `norm`. Its `angle` is NaN; see `Trace.angle_to`."""
        records = self._records | ({self._done: self._weights()} if self._hooks else {})
        self._check_inputs()
        if self._moved_at is not None:
            raise ValueError(
                f"By step {self._moved_at:,}, the layer was trained on features that are not rows "
                "of X, so it has no one widest margin to reach. Freeze what comes before the "
                "layer, in evaluation mode, and pass all of its outputs as X."
            )
        steps, weights = np.array(list(records)), np.array(list(records.values()))
        if (broken := ~np.isfinite(weights.reshape(len(steps), -1)).all(axis=1)).any():
            raise ValueError(f"The layer's weights were not finite at step {steps[broken][0]:,}.")
        if not self._done and not np.array_equal(weights[0], self._start):
            raise ValueError("The layer has changed, but this optimizer has not made a step.")
        limit = Limit(None, "the optimiser is PyTorch's")
        widest, test = self._experiment.widest, self._experiment.test
        return Trace(steps, weights, limit, as_norm(norm).name, self._loss, widest, test)

    def report(self, norms: Iterable[NormLike] | None = None) -> "pd.DataFrame":
        """By step, the margin in each norm as a share of the widest: 1 is the best possible.

        By default the norms are l1, l2 and linf, and with three classes or more spectral and
        nuclear too, leaving out any that is too large to solve or whose extra is missing.
        """
        import pandas as pd

        path = self.trace()
        norms = path.widest.usual_norms() if norms is None else norms
        norms = [norms] if isinstance(norms, str) else norms
        columns = {as_norm(norm).name: path.attained(norm) for norm in norms}
        return pd.DataFrame(columns, pd.Index(path.steps, name="step"))
