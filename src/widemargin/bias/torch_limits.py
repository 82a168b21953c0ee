"""The limit that theory predicts for PyTorch's optimisers, from their settings and their use."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from widemargin.bias.limits import FINITE, IF_SETTLED, Limit, Penalty
from widemargin.bias.optimizers import Adam, AdamW, GradientDescent, Optimizer

Group = dict[str, Any]


def _muon(group: Group) -> Limit:
    end = "the spectral margin"
    if group["weight_decay"]:
        end = f"the least loss within a spectral norm of about {1 / group['weight_decay']:g}"
    return Limit(None, f"exact Muon would head for {end}, but Newton-Schulz only approximates it")


def _limit(
    kind: str, group: Group, decay: float, noisy: bool, theory: Callable[[Optimizer], Limit]
) -> Limit:
    if kind not in ("SGD", "Adam", "AdamW", "Muon"):
        return Limit(None, f"the known optimisers are SGD, Adam, AdamW and Muon, not {kind}")
    if flags := [flag for flag in ("maximize", "amsgrad") if group.get(flag)]:
        return Limit(None, f"the theory here does not cover {flags[0]}")
    if kind == "Muon":
        return _muon(group)
    shared: Any = {"decay": decay, "batch_size": 1 if noisy else None}
    strength = float(group["weight_decay"])
    if kind == "SGD":
        ours: Optimizer = GradientDescent(momentum=float(group["momentum"]), **shared)
    else:
        settings: Any = None, *map(float, group["betas"]), float(group["eps"])
        if kind == "AdamW" or group.get("decoupled_weight_decay"):
            return theory(AdamW(*settings, **shared | {"weight_decay": strength}))
        ours = Adam(*settings, **shared)
    if not strength:
        return theory(ours)
    if decay > 1:
        return FINITE
    if noisy and kind == "Adam":
        return AdamW(batch_size=1).limit
    return Limit(None, IF_SETTLED, Penalty(strength))


class Schedule:
    """The step sizes that some optimisers have used, and the limit that follows."""

    def __init__(self, optimizers: Sequence[Any], parameters: Iterable[Any]) -> None:
        self._optimizers, self._rates = optimizers, dict[int, float]()
        self._watched = set(map(id, parameters))

    def _groups(self) -> list[tuple[str, Group]]:
        """Those that train the model, each with the name of its optimiser."""
        return [
            (type(optimizer).__name__, group)
            for optimizer in self._optimizers
            for group in optimizer.param_groups
            if not self._watched.isdisjoint(map(id, group["params"]))
        ]

    def record(self, step: int) -> None:
        self._rates[step] = float(self._groups()[0][1]["lr"])

    def _decay(self) -> float:
        """The power of t by which the step size fell, over the last decade of recorded steps."""
        last = max(self._rates, default=1)
        first = min((step for step in self._rates if step >= last / 10), default=last)
        if first == last or self._rates[last] >= self._rates[first] > 0:
            return 0.0
        ratio = self._rates[first] / self._rates[last] if self._rates[last] else 1e300
        return round(math.log(max(ratio, 1)) / math.log(last / first), 2)

    def limit(self, noisy: bool, theory: Callable[[Optimizer], Limit]) -> Limit:
        """`theory` gives the limit of one of our own optimisers, on the model in question."""
        groups, decay = self._groups(), self._decay()
        parts = dict.fromkeys((name, _limit(name, g, decay, noisy, theory)) for name, g in groups)
        if len(parts) > 1:
            each = "; ".join(f"{name} ({limit.sentence(False)[:-1]})" for name, limit in parts)
            return Limit(None, f"the parameters are trained in different ways. Alone: {each}")
        [(_, limit)] = parts
        if limit.norm and len({float(group["lr"]) for _, group in groups}) > 1:
            return Limit(
                None, f"the groups' step sizes differ, which weights the {limit.norm} norm"
            )
        return limit
