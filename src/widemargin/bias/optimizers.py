"""The optimisers: their settings, and the limit that theory predicts for those settings.

Below, g is the gradient of the mean loss and t counts updates from 1.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar

from widemargin.bias import kernels
from widemargin.bias.kernels import Update
from widemargin.bias.limits import BATCHES, FINITE, IF_SETTLED, STEADY, Limit, Penalty
from widemargin.bias.norms import L2, Norm, NormLike, as_norm
from widemargin.svm import parameters as rules

_SHARE = rules.number("at least 0 and below 1", lambda v: 0 <= v < 1)
_SIZE = rules.number("a whole number above 0", lambda v: v > 0, rules.INTEGER)
_RULES = {
    "lr": rules.either(rules.NONE, rules.POSITIVE),
    "batch_size": rules.either(rules.NONE, _SIZE),
    "seed": rules.COUNT,
    "newton_schulz": rules.number("a count up to 100", lambda v: 0 <= v <= 100, rules.INTEGER),
    "p": rules.number("a finite number above 1", lambda v: 1 < v < math.inf),
    "norm": ("a norm", lambda v: bool(as_norm(v))),
    **dict.fromkeys(["decay", "eps", "weight_decay"], rules.NOT_NEGATIVE),
    **dict.fromkeys(["momentum", "beta1", "beta2"], _SHARE),
    **dict.fromkeys(["nesterov", "normalized", "accelerated"], rules.FLAG),
}


@dataclass(frozen=True, repr=False)
class Optimizer:
    """What all optimisers share. In their formulas, g is the gradient of the mean loss.

    `limit` says where theory expects a run to end. With `lr=None`, the step size is set from the
    longest row of the data, so that it is stable whatever the features' units.

    Parameters
    ----------
    decay : float, default=0
        Update t has the step size `lr / t**decay`.
    batch_size : int or None, default=None
        Each update takes the next so many rows from an endless series of shuffles.
    seed : int, default=0
        Draws the shuffles.

    Examples
    --------
    >>> from widemargin import bias
    >>> bias.GradientDescent(batch_size=2).limit.norm, bias.GradientDescent(decay=2).limit.norm
    ('l2', None)
    """

    _: KW_ONLY
    decay: float = 0.0
    batch_size: int | None = None
    seed: int = 0

    default_loss: ClassVar[str] = "logistic"

    def __post_init__(self) -> None:
        rules.check_values(type(self).__name__, vars(self), _RULES)

    def __repr__(self) -> str:
        settings = sorted(fields(self), key=lambda field: field.kw_only is True)
        changed = [f.name for f in settings if getattr(self, f.name) != f.default]
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in changed)})"

    @property
    def limit(self) -> Limit:
        """What theory predicts on separable data, for steps small enough to lower the loss."""
        return FINITE if self.decay > 1 else self._limit()

    @property
    def geometry(self) -> Norm:
        """The norm that the steps are measured in."""
        return L2

    def rule(self, radius: Callable[[Norm], float], loss: int, caution: float = 1.0) -> Update:
        """`radius(norm)` bounds how much a unit step in that norm can change a margin."""
        kind, power, settings = self._rule()
        lr = getattr(self, "lr", None)
        if lr is None:
            # For plain steps this is 1 / (the most that the loss can curve).
            gentle = loss == kernels.LOGISTIC and self.default_loss == "logistic"
            log_lr = (power - 1) * math.log(4) * gentle - power * math.log(radius(self.geometry))
            if abs(log_lr) > 600:
                raise ValueError(f"The step of {self!r} is beyond float64. Scale the features.")
            lr = caution * math.exp(log_lr)
            lr /= max(1, 2 * lr * settings.get("weight_decay", 0))  # decay at most halves a weight
        rule = Update(kind, lr, self.decay, **settings)
        # Each mixture of ints and floats would be compiled anew.
        return Update(*(to(v) for to, v in zip(map(type, Update(0, 0.0, 0.0)), rule, strict=True)))

    def _limit(self) -> Limit:
        raise NotImplementedError

    def _rule(self) -> tuple[int, float, dict[str, Any]]:
        """The kind of update, the power p in the default lr of 1 / radius^p, and other settings."""
        raise NotImplementedError

    def _normalized_limit(self) -> Limit:
        if self.batch_size:
            return BATCHES
        if not self.decay:
            return STEADY
        return Limit(self.geometry.name, "normalised steps that decay, on full batches")


@dataclass(frozen=True, repr=False)
class GradientDescent(Optimizer):
    """m <- momentum m + g, and w <- w - lr m, as in `torch.optim.SGD`.

    `decay`, `batch_size` and `seed` are as in `Optimizer`.

    Parameters
    ----------
    lr : float or None, default=None
        The step size. By default, one that is stable on the data.
    momentum : float in [0, 1), default=0
    nesterov : bool, default=False
        Whether to step along `g + momentum m` instead.

    Examples
    --------
    >>> from widemargin import bias
    >>> bias.GradientDescent(momentum=0.9).limit.norm
    'l2'
    """

    lr: float | None = None
    momentum: float = 0.0
    nesterov: bool = False

    def _limit(self) -> Limit:
        return Limit("l2", "the angle falls as 1 / ln t, with or without momentum and mini-batches")

    def _rule(self) -> tuple[int, float, dict[str, Any]]:
        return kernels.GRADIENT, 2, {"momentum": self.momentum, "nesterov": self.nesterov}


@dataclass(frozen=True, repr=False)
class SteepestDescent(Optimizer):
    """w <- w - lr |g|_dual D, where D is the unit vector in `norm` that best follows g.

    `decay`, `batch_size` and `seed` are as in `Optimizer`.

    Parameters
    ----------
    norm : {"l1", "l2", "linf", "spectral", "nuclear"} or float, default="l2"
        "l1" is coordinate descent, with ties to the lowest index; "linf" is sign descent, with
        sign(0) = 0; "spectral" is spectral descent. A number is the p of an lp norm.
    lr : float or None, default=None
        The step size. By default, one that is stable on the data.
    normalized : bool, default=False
        Whether to drop the factor |g|_dual.
    momentum : float in [0, 1), default=0
        m <- momentum m + g takes the place of g.

    Examples
    --------
    >>> from widemargin import bias
    >>> bias.SteepestDescent("linf").limit.norm
    'linf'
    """

    norm: NormLike = "l2"
    lr: float | None = None
    normalized: bool = False
    momentum: float = 0.0

    @property
    def geometry(self) -> Norm:
        return as_norm(self.norm)

    def _limit(self) -> Limit:
        if self.normalized:
            return self._normalized_limit()
        if self.geometry == L2:
            return GradientDescent().limit
        if self.batch_size:
            return BATCHES
        if self.momentum:
            return Limit(None, "with momentum, theory covers normalised steps only")
        return Limit(self.geometry.name, "steepest descent finds the margin of its own norm")

    def _rule(self) -> tuple[int, float, dict[str, Any]]:
        p, singular = self.geometry
        settings = {"p": p, "normalized": self.normalized, "momentum": self.momentum}
        return kernels.SINGULAR if singular else kernels.STEEPEST, 2 - self.normalized, settings


@dataclass(frozen=True, repr=False)
class Adam(Optimizer):
    """As `torch.optim.Adam`, without weight decay.

    `decay`, `batch_size` and `seed` are as in `Optimizer`.

    Parameters
    ----------
    lr : float or None, default=None
        The step size. By default, one that is stable on the data.
    beta1, beta2 : float in [0, 1), default=0.9 and 0.999
        How slowly the averages of g, and of its square, forget.
    eps : float, default=1e-8
        Added to the root of the second. It may be 0, which changes the limit.

    Examples
    --------
    >>> from widemargin import bias
    >>> bias.Adam().limit.norm, bias.Adam(eps=0, decay=0.5).limit.norm
    ('l2', 'linf')
    """

    lr: float | None = None
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    @property
    def geometry(self) -> Norm:
        return Norm(math.inf)

    def _limit(self) -> Limit:
        if self.eps:
            return Limit(
                "l2", "it heads for linf until the gradient is below eps, then drifts very slowly"
            )
        if self.beta1 > self.beta2:
            return Limit(None, "theory needs beta1 <= beta2")
        return self._normalized_limit()

    def _rule(self) -> tuple[int, float, dict[str, Any]]:
        log_eps = math.log(self.eps) if self.eps else -math.inf
        return kernels.ADAM, 1, {"momentum": self.beta1, "beta2": self.beta2, "log_eps": log_eps}


@dataclass(frozen=True, repr=False)
class AdamW(Adam):
    """As `torch.optim.AdamW`: w <- (1 - lr weight_decay) w, and then Adam's step.

    The weights stay finite, so the limit is no widest margin, but the minimum of the loss under
    `limit.penalty`. Other parameters are those of `Adam`.

    Parameters
    ----------
    weight_decay : float, default=0.01
        Every weight stays within 1 over this.

    Examples
    --------
    >>> from widemargin import bias
    >>> bias.AdamW(weight_decay=0.1).limit.penalty.radius
    10.0
    """

    weight_decay: float = 0.01

    def _limit(self) -> Limit:
        if not self.weight_decay:
            return super()._limit()
        if self.batch_size:
            return Limit(None, "with mini-batches, where it settles depends on their noise")
        if self.beta1 > self.beta2:
            return Limit(None, "theory needs beta1 <= beta2")
        return Limit(None, IF_SETTLED, Penalty(self.eps * self.weight_decay, 1 / self.weight_decay))

    def _rule(self) -> tuple[int, float, dict[str, Any]]:
        kind, power, settings = super()._rule()
        return kind, power, settings | {"weight_decay": self.weight_decay}


@dataclass(frozen=True, repr=False)
class Muon(Optimizer):
    """w <- w - lr UV', where USV' is the gradient's momentum.

    There is no weight decay, and lr ignores the shape of w.

    `decay`, `batch_size` and `seed` are as in `Optimizer`.

    Parameters
    ----------
    lr : float or None, default=None
        The step size. By default, one that is stable on the data.
    momentum : float in [0, 1), default=0.95
    nesterov : bool, default=True
        As in `GradientDescent`.
    newton_schulz : int, default=0
        The rounds of the usual quintic that stand in for the polar factor UV'; 0 for the exact one.

    Examples
    --------
    >>> from widemargin import bias
    >>> bias.Muon(decay=0.5).limit.norm, bias.Muon(decay=0.5, newton_schulz=5).limit.norm
    ('spectral', None)
    """

    lr: float | None = None
    momentum: float = 0.95
    nesterov: bool = True
    newton_schulz: int = 0

    @property
    def geometry(self) -> Norm:
        return as_norm("spectral")

    def _limit(self) -> Limit:
        if self.newton_schulz:
            return Limit(None, "Newton-Schulz leaves singular values near 1, not at it")
        return self._normalized_limit()

    def _rule(self) -> tuple[int, float, dict[str, Any]]:
        settings = {"p": math.inf, "normalized": True, "rounds": self.newton_schulz}
        return (
            kernels.SINGULAR,
            1,
            {"momentum": self.momentum, "nesterov": self.nesterov} | settings,
        )


@dataclass(frozen=True, repr=False)
class MirrorDescent(Optimizer):
    """With the potential |w|_p^p / p: gradient descent on sign(w) |w|^(p - 1).

    `decay`, `batch_size` and `seed` are as in `Optimizer`.

    Parameters
    ----------
    p : float above 1, default=3
    lr : float or None, default=None
        The step size. By default, one that is stable on the data.

    Examples
    --------
    >>> from widemargin import bias
    >>> bias.MirrorDescent(p=3).limit.norm
    'l3'
    """

    p: float = 3.0
    lr: float | None = None

    @property
    def geometry(self) -> Norm:
        return Norm(float(self.p))

    def _limit(self) -> Limit:
        if self.batch_size and self.p != 2:
            return BATCHES
        return Limit(self.geometry.name, "mirror descent finds the margin of its potential")

    def _rule(self) -> tuple[int, float, dict[str, Any]]:
        return kernels.MIRROR, self.p, {"p": self.p}


@dataclass(frozen=True, repr=False)
class NormalizedGradientDescent(Optimizer):
    """w <- w + lr Z'q, where Z is the rows times their labels, and q their shares of the gradient.

    For the exponential loss, which is the default here, that is the gradient over the loss.

    `decay`, `batch_size` and `seed` are as in `Optimizer`.

    Parameters
    ----------
    lr : float or None, default=None
        The step size. By default, one that is stable on the data.
    accelerated : bool, default=False
        If true, m <- (m + Z'q) (t - 1) / t, and w <- w + lr (m + Z'q).

    Examples
    --------
    >>> from widemargin import bias
    >>> X, y, *_ = bias.example("six-points")
    >>> path = bias.trace(X, y, bias.NormalizedGradientDescent(accelerated=True), steps=1000)
    >>> bool(path.angle[-1] < 0.01)  # degrees from the SVM
    True
    """

    lr: float | None = None
    accelerated: bool = False

    default_loss: ClassVar[str] = "exponential"

    def _limit(self) -> Limit:
        if self.batch_size:
            return BATCHES
        if self.decay:
            if self.accelerated:
                return Limit(None, "the accelerated method's theory needs a constant step")
            return Limit("l2", "the gap falls as the step sizes add up")
        return Limit("l2", f"the gap falls about as 1 / t{'^2' * self.accelerated}")

    def _rule(self) -> tuple[int, float, dict[str, Any]]:
        return kernels.ACCELERATED if self.accelerated else kernels.NORMALIZED, 2, {}


@dataclass(frozen=True, repr=False)
class GradientFlow(Optimizer):
    """dw/dt = -lr g, integrated in ln t, so that `steps` is a time and may be as much as 1e300.

    The keywords of `Optimizer` must keep their defaults.

    Parameters
    ----------
    lr : float, default=1

    Examples
    --------
    >>> from widemargin import bias
    >>> path = bias.trace([[2, 1], [-3, -3]], [1, -1], bias.GradientFlow(), steps=1e100)
    >>> bool(path.angle[-1] < 0.2)  # degrees from the SVM
    True
    """

    lr: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lr is None or self.decay or self.batch_size:
            raise ValueError("Gradient flow takes a number for lr, and no decay or batch_size.")

    def _limit(self) -> Limit:
        return Limit("l2", "the angle falls as 1 / ln t")
