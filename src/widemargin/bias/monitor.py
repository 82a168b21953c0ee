"""Watching a linear layer under a PyTorch optimiser."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from widemargin.bias.driver import MAX_STEPS, recorded_steps
from widemargin.bias.norms import NormLike, as_norm
from widemargin.bias.optimizers import Limit
from widemargin.bias.tracing import Experiment, Trace, check_loss

if TYPE_CHECKING:
    import pandas as pd
    import torch


def _array(values: Any) -> Any:
    """A copy on the CPU, if this is a tensor; NumPy lacks some of PyTorch's float types."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return (values.double() if values.is_floating_point() else values).numpy().copy()


class Monitor:
    """Records a linear layer's weights at log-spaced steps of any `torch.optim` optimiser.

    It hooks `optimizer.step`, so the training loop needs no change. Use it in a `with` block,
    or call `close`, to remove the hook.

    Parameters
    ----------
    layer : torch.nn.Linear
        With an output for each class, or one for two classes; of two outputs, the difference is
        followed. Its bias, if it has one, counts in the norm, as optimisers treat it so.
    optimizer : torch.optim.Optimizer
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
        self._hook: Any = optimizer.register_step_post_hook(self._count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Record the last step, and stop following the optimiser."""
        if self._hook is not None:
            self._records[self._done] = self._weights()
            self._hook.remove()
            self._hook = None

    def _weights(self) -> np.ndarray:
        weights, bias = _array(self._layer.weight), _array(self._layer.bias)
        weights = weights if bias is None else np.column_stack([weights, bias])
        # Two outputs make one classifier: their difference.
        weights = weights[1] - weights[0] if len(weights) == 2 else weights
        return weights.reshape(self._experiment.task.shape)

    def _count(self, *_: Any) -> None:
        self._done += 1
        if self._done in self._marks:
            self._records[self._done] = self._weights()

    def trace(self, norm: NormLike = "l2") -> Trace:
        """The steps so far, measured in `norm`. Its `angle` is NaN; see `Trace.angle_to`."""
        records = self._records | ({} if self._hook is None else {self._done: self._weights()})
        steps, weights = np.array(list(records)), np.array(list(records.values()))
        if (broken := ~np.isfinite(weights.reshape(len(steps), -1)).all(axis=1)).any():
            raise ValueError(f"The layer's weights were not finite at step {steps[broken][0]:,}.")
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
