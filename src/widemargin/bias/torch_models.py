"""Reading a PyTorch model during training, without disturbing it: a layer, or a whole network."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from sklearn.metrics import euclidean_distances, pairwise_distances_argmin

from widemargin.bias.driver import POWERS_OF_TEN
from widemargin.bias.limits import Limit, Penalty
from widemargin.bias.measures import Trace
from widemargin.bias.network import Fit, LastLayer, NetworkTrace, Snapshot, lengths, network_limit
from widemargin.bias.norms import NormLike
from widemargin.bias.optimizers import Optimizer
from widemargin.bias.task import Points, longest_row, with_constant
from widemargin.bias.tracing import Experiment

_CHECKED_ROWS = 64  # of a recorded step's batch
# Features that are computed again may differ by this share of the rows' spread, as in TF32; and by
# so many roundings, as in half precision.
_DRIFT, _ROUNDINGS = 1e-3, 2
_BATCH = 256  # rows in a forward pass
_EXACT = 1e-6  # a power of two scales a homogeneous network with no rounding at all


def as_array(values: Any) -> Any:
    """A copy on the CPU, if this is a tensor; NumPy lacks some of PyTorch's float types."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return (values.double() if values.is_floating_point() else values).numpy().copy()


def _labels(y: Any) -> np.ndarray:
    y = np.asarray(as_array(y))
    return y[:, 0] if y.shape[1:] == (1,) else y  # as binary losses take it


def _by_output(values: np.ndarray) -> np.ndarray:
    """Two outputs make one classifier: their difference."""
    return values[1:] - values[:1] if len(values) == 2 else values


def _weights(layer: Any) -> np.ndarray:
    weights, bias = as_array(layer.weight), as_array(layer.bias)
    return _by_output(weights if bias is None else np.column_stack([weights, bias]))


class LayerReader:
    """A linear layer, whose features must stay as they are."""

    def __init__(self, layer: Any, X: Any, y: Any, test: Any, loss: str) -> None:
        self._layer, self._loss = layer, loss
        test = test and (as_array(test[0]), _labels(test[1]))
        intercept = layer.bias is not None
        self._experiment = Experiment(as_array(X), _labels(y), intercept=intercept, test=test)
        self.task = task = self._experiment.task
        outputs, features = layer.weight.shape
        width, classes = task.X.shape[1] - task.constant, len(task.classes)
        if features != width or outputs not in (classes, task.outputs):
            raise ValueError(
                f"The layer has {features} inputs and {outputs} outputs, but the data has "
                f"{width} features and {classes} classes."
            )
        self._moved_at: int | None = None

    def _are_rows_of_X(self, inputs: torch.Tensor) -> bool:
        rows = inputs.to_dense().reshape(-1, inputs.shape[-1])
        rows = as_array(rows[:: 1 + len(rows) // _CHECKED_ROWS])
        if not np.isfinite(rows).all():
            return False
        X = self.task.X[:, : rows.shape[1]]  # without the constant feature
        errors = np.linalg.norm(rows - X[pairwise_distances_argmin(rows, X)], axis=1)
        spread = euclidean_distances(X[:1], X).max()
        rounding = _ROUNDINGS * torch.finfo(inputs.dtype).eps * longest_row(rows)
        return bool(errors.max() <= _DRIFT * spread + rounding)

    def read(self, step: int, inputs: Any, last: bool) -> np.ndarray | None:
        """None if the weights are not finite. `inputs` are those of the latest training pass."""
        if self._moved_at is None and inputs is not None and not self._are_rows_of_X(inputs):
            self._moved_at = step
        weights = _weights(self._layer)
        return weights if np.isfinite(weights).all() else None

    def theory(self, optimizer: Optimizer) -> Limit:
        return optimizer.limit

    def trace(self, records: dict[int, Any], limit: Limit, norm: NormLike | None) -> Trace:
        if self._moved_at is not None:
            raise ValueError(
                f"By step {self._moved_at:,}, the layer was trained on features that are not rows "
                "of X, so it has no one widest margin to reach. Give Monitor the whole network and "
                "its inputs; or freeze what comes before the layer, in evaluation mode, and pass "
                "all of its outputs as X."
            )
        if limit.penalty and len(self._layer.weight) == 2:  # each output holds half the difference
            strength, radius = limit.penalty
            limit = limit._replace(penalty=Penalty(strength / 2, radius * 2))
        boxed = limit.penalty and limit.penalty.radius < math.inf
        norm = norm or limit.norm or ("linf" if boxed else "l2")
        steps, weights = np.array(list(records)), np.array(list(records.values()))
        return self._experiment.measure(steps, weights, limit, norm, self._loss)


class NetworkReader:
    """A whole network, which is run on all the data at each recorded step."""

    def __init__(
        self, network: Any, trained: dict[str, Any], X: Any, y: Any, test: Any, loss: str
    ) -> None:
        self._network, self._trained, self._loss = network, trained, loss
        self._X, self._test_X = X, test and test[0]
        # The inputs may be images or tokens, so the tasks hold the classes alone.
        self.task = Points.of(np.zeros((len(X), 1)), _labels(y))
        self._test: Any = test and self.task.held_out(np.zeros((len(test[0]), 1)), _labels(test[1]))
        self._head: Any = None
        probe = self._tensor(X[:_CHECKED_ROWS])
        self._head = self._find_head(probe)
        scores, classes = self._forward(probe)[0], len(self.task.classes)
        if scores.shape not in ((len(probe), classes), (len(probe), self.task.outputs)):
            raise ValueError(
                f"The network has {scores.shape[1]} outputs, but the data has {classes} classes."
            )
        self._degree = self._find_degree(probe)

    def _tensor(self, X: Any) -> torch.Tensor:
        X, like = X if torch.is_tensor(X) else torch.tensor(np.asarray(X)), self._like
        return X.to(like.device, like.dtype if X.is_floating_point() else None)

    @property
    def _like(self) -> torch.Tensor:
        return next(iter(self._trained.values()))

    @contextmanager
    def _evaluating(self, layers: list[Any]) -> Iterator[list[Any]]:
        """Evaluation mode, with a list that gets the latest call of any of these layers."""
        modes, latest = [(each, each.training) for each in self._network.modules()], list[Any]()

        def keep(layer: Any, args: Any, kwargs: Any, output: Any) -> None:
            latest[:] = layer, (args or [*kwargs.values()])[0], output.clone()

        hooks = [layer.register_forward_hook(keep, with_kwargs=True) for layer in layers]
        try:
            self._network.eval()
            with torch.no_grad():
                yield latest
        finally:
            for hook in hooks:
                hook.remove()
            for module, training in modes:
                module.training = training

    def _find_head(self, X: torch.Tensor) -> Any:
        """The last linear layer, if the network returns its outputs, or probabilities from them."""
        layers = [each for each in self._network.modules() if isinstance(each, torch.nn.Linear)]
        with self._evaluating(layers) as latest:
            output = self._network(X)
        if not torch.is_tensor(output) or output.shape[:1] != X.shape[:1]:
            raise TypeError("The network must return one tensor, with a row for each input.")
        if not latest or latest[2].ndim != 2 or latest[2].numel() != output.numel():
            return None
        scores = latest[2]
        forms = scores, scores.sigmoid(), scores.softmax(1), scores.log_softmax(1)
        same = (torch.allclose(form, output.reshape(scores.shape)) for form in forms)
        return latest[0] if any(same) else None

    def _forward(self, X: torch.Tensor, weights: Any = None) -> tuple[np.ndarray, Any]:
        """The scores, and the head's inputs."""
        with self._evaluating([] if self._head is None else [self._head]) as latest:
            output = torch.func.functional_call(self._network, weights or {}, X)
        _, features, scores = latest or (None, None, output)
        return as_array(scores.reshape(len(X), -1)), features

    def _find_degree(self, X: torch.Tensor) -> int | None:
        """Tried on random weights, since biases that start at zero would pass for none."""
        random, weights = torch.Generator().manual_seed(0), {}
        for name, each in self._trained.items():
            fan_in = math.prod(each.shape[1:])
            weights[name] = (torch.randn(each.shape, generator=random) / fan_in**0.5).to(each)
        plain, doubled, quartered = (
            self._forward(X, {name: each * factor for name, each in weights.items()})[0]
            for factor in (1, 2, 0.25)
        )
        size, larger = np.abs(plain).max(), np.abs(doubled).max()
        if not 0 < size < larger < math.inf:
            return None
        degree = round(math.log2(larger / size))
        errors = doubled / 2.0**degree - plain, quartered * 4.0**degree - plain
        return degree if np.abs(errors).max() <= _EXACT * size else None

    def _run(self, X: Any, keep: bool = False) -> tuple[np.ndarray, list[np.ndarray]]:
        scores, kept = [], []
        for start in range(0, len(X), _BATCH):
            some, features = self._forward(self._tensor(X[start : start + _BATCH]))
            scores.append(some)
            kept += [as_array(features)] if keep and features is not None else []
        return _by_output(np.concatenate(scores).T).T, kept

    def read(self, step: int, inputs: Any, last: bool) -> Snapshot | None:
        """None if the weights or the scores are not finite."""
        layers = [as_array(each) for each in self._trained.values()]
        scores, kept = self._run(self._X, last or step in POWERS_OF_TEN)
        if not all(np.isfinite(each).all() for each in (*layers, scores)):
            return None
        train, head = Fit.of(scores, self.task, self._loss), None
        if kept and (last or train.worst > 0):
            features = np.concatenate(kept)
            features = features if self._head.bias is None else with_constant(features)
            head = LastLayer(features, _weights(self._head))
        test = self._test and Fit.of(self._run(self._test_X)[0], self._test, self._loss)
        return Snapshot(train, test, lengths(layers) if self._degree else (), head)

    def theory(self, optimizer: Optimizer) -> Limit:
        return network_limit(optimizer, self._degree is not None)

    def trace(self, records: dict[int, Any], limit: Limit, norm: NormLike | None) -> NetworkTrace:
        def scores(X: Any) -> np.ndarray:
            return self._run(X)[0]

        steps, snapshots = np.array(list(records)), list(records.values())
        return NetworkTrace(steps, limit, self._degree, scores, self.task, snapshots)
