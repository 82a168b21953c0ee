"""Which settings to try: a given grid, or a climb on growing samples of the rows."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from widemargin.kernels.catalogue import describe
from widemargin.tuning.study import KernelSetting, LearnedGamma, Scales, Setting, Study
from widemargin.tuning.trials import Trials

_FIRST_SAMPLE = 2500  # rows, at most
_GROWTH = 4
_THOROUGH = 10_000  # rows up to which diagonal steps and half steps are worth their time
_ROUNDS = 3  # of learning scales on each sample, at most
_NOISE = 0.25  # standard errors; a smaller gain is not worth climbing for

# In powers of 2 of a value that suits the data: the first to try, and how far a climb may go.
_FIRST_C, _C_RANGE = range(-1, 8, 2), range(-11, 18)
_FIRST_GAMMA, _GAMMA_RANGE = range(-6, 5, 2), range(-16, 17)
_FIRST_INNER, _INNER_RANGE = range(-4, 1, 2), range(-12, 5)  # gamma, for kernels of x.z
_FACTORS = range(-2, 3, 2), range(-12, 13)  # of learned scales


class Axis(NamedTuple):
    """The values that one parameter may take, in order."""

    values: Sequence[Any]
    first: Sequence[Any]  # those to try first
    stride: int  # places in `values` that make a whole step
    unit: float = 1.0  # the value that suits the data, if the others were found from it

    @classmethod
    def given(cls, values: Sequence[Any]) -> "Axis":
        values = list(dict.fromkeys(values))
        return cls(values, values, 1)

    @classmethod
    def around(cls, unit: float, first: range, reach: range) -> "Axis":
        values, firsts = ([unit * 2.0**power for power in each] for each in (reach, first))
        return cls(values, firsts, 2, unit)

    def moved(self, value: Any, steps: float) -> Any:
        place = self.values.index(value) + int(steps * self.stride)
        return self.values[min(max(place, 0), len(self.values) - 1)]


class Family(NamedTuple):
    """A kind of kernel and a degree, with the values of C and gamma that it may take."""

    kind: Any
    degree: int | None
    Cs: Axis
    gammas: Axis
    scales: Scales | None = None

    @property
    def given(self) -> bool:
        return self.Cs.stride == self.gammas.stride == 1

    def first(self, stride: int = 1) -> list[Setting]:
        pairs = product(self.Cs.first[::stride], self.gammas.first[::stride])
        return [Setting(KernelSetting(self.kind, self.degree, gamma), C) for C, gamma in pairs]

    def middle(self) -> Setting:
        C, gamma = (axis.first[len(axis.first) // 2] for axis in (self.Cs, self.gammas))
        return Setting(KernelSetting(self.kind, self.degree, gamma), C)

    def owns(self, setting: Setting) -> bool:
        return (
            setting.kernel[:2] == (self.kind, self.degree) and setting.kernel.scales is self.scales
        )

    def with_scales(self, scales: Scales) -> "Family":
        """Its gammas are multiples of the scales, or if they were given, the scales alone."""
        factors = Axis.given([1.0]) if self.gammas.stride == 1 else Axis.around(1.0, *_FACTORS)
        values, first = ([LearnedGamma(f, scales) for f in each] for each in factors[:2])
        return self._replace(gammas=Axis(values, first, factors.stride), scales=scales)

    def ordered(self, tried: Collection[Setting]) -> list[Setting]:
        """Those that are this family's, by C and then by gamma."""
        pairs = product(self.Cs.values, self.gammas.values)
        every = (Setting(KernelSetting(self.kind, self.degree, gamma), C) for C, gamma in pairs)
        return [setting for setting in every if setting in tried]

    def near(self, setting: Setting, step: float, diagonals: bool) -> Iterator[Setting]:
        """The setting and its neighbours."""
        for up, across in product((0, -step, step), repeat=2):
            if diagonals or not (up and across):
                gamma = self.gammas.moved(setting.kernel.gamma, across)
                yield Setting(setting.kernel._replace(gamma=gamma), self.Cs.moved(setting.C, up))


def make_families(
    kinds: Sequence[Any],
    degrees: Sequence[int],
    Cs: Sequence[float] | None,
    gammas: Sequence[float | str] | None,
    unit_C: float,
    unit_gamma: Callable[[Any], float],
) -> list[Family]:
    families = []
    for kind in kinds:
        record = describe(kind)
        if "gamma" not in record.parameters:
            across = Axis.given([None])
        elif gammas is not None:
            across = Axis.given(gammas)
        elif record.decays:
            across = Axis.around(unit_gamma(kind), _FIRST_GAMMA, _GAMMA_RANGE)
        else:
            across = Axis.around(unit_gamma(kind), _FIRST_INNER, _INNER_RANGE)
        unit = unit_C * unit_gamma(kind) if record.is_linear else unit_C
        up = Axis.around(unit, _FIRST_C, _C_RANGE) if Cs is None else Axis.given(Cs)
        families += [
            Family(kind, d, up, across)
            for d in (degrees if "degree" in record.parameters else [None])
        ]
    return families


def _standard_error(scores: np.ndarray) -> float:
    return float(scores.std()) / math.sqrt(max(1, len(scores) - 1))


def _leaders(trials: Trials, family: Family | None = None) -> list[tuple[Setting, np.ndarray]]:
    """Best first; among equals, the smaller C."""
    scored = [each for each in trials.scores().items() if family is None or family.owns(each[0])]
    return sorted(scored, key=lambda each: (-each[1].mean(), each[0].C))


def sample_rows(
    study: Study, shares: Sequence[float], random: np.random.RandomState
) -> list[np.ndarray]:
    """Nested samples that keep the classes' shares, and a few rows of even the rarest."""
    labels = study.data.labels
    if len(study.splits) <= 10:  # and two in each fold, which some scorers need
        labels = labels * 11
        for fold, (_, held) in enumerate(study.splits, 1):
            labels[held] += fold - labels[held] % 11
    least = 2 if len(study.splits) <= 10 else 10
    shuffled = random.permutation(study.data.weights.nonzero()[0])
    order, counts = shuffled[labels[shuffled].argsort(kind="stable")], np.bincount(labels[shuffled])
    ranks = np.arange(len(order)) - (counts.cumsum() - counts).repeat(counts)
    quotas = (np.maximum(share * counts, least).repeat(counts) for share in shares)
    return [np.sort(order[ranks < quota]) for quota in quotas]


def _samples(study: Study, random: np.random.RandomState) -> list[np.ndarray]:
    count = np.count_nonzero(study.data.weights)
    steps = math.ceil(math.log(count / _FIRST_SAMPLE, _GROWTH))
    samples = sample_rows(study, [_GROWTH**-step for step in range(steps, 0, -1)], random)
    return [rows for rows in samples if len(rows) < count / 2]


class Search:
    """Tries the families on a study. `stages` holds its trials on ever more of the rows.

    With `learn`, which gives the scales of a setting's models, the best family gets a successor
    with those scales, for as long as that helps. `families` then grows.
    """

    def __init__(
        self,
        study: Study,
        families: Sequence[Family],
        open_trials: Callable[[Study], Trials],
        advance: Callable[[float], None],
        random: np.random.RandomState,
        learn: Callable[[Study, Setting], Scales] | None = None,
    ) -> None:
        self._study, self._families, self._random = study, list(families), random
        self.families, self._learn = list(families), learn
        self._open_trials, self._advance, self._left = open_trials, advance, 0.0
        self.stages: list[Trials] = []

    @property
    def cut_short(self) -> bool:
        last = self.stages[-1]
        unfinished = last.study is not self._study or len(last.scores()) < len(last.outcomes)
        return unfinished and last.out_of_time

    def _try(self, settings: Sequence[Setting], share: float = 0.6) -> None:
        """They take `share` of what is left of this stage's part of the progress bar."""
        part, self._left = share * self._left, (1 - share) * self._left
        costly = len(self.stages) > 1 and len(self.stages[-1].study) > _THOROUGH
        if (
            costly
            and not all(family.given for family in self._families)
            and (leaders := _leaders(self.stages[-2]))
        ):
            bar = leaders[0][1].mean() - _standard_error(leaders[0][1])
            hopeless = {setting for setting, scores in leaders if scores.mean() < bar}
            settings = [setting for setting in settings if setting not in hopeless] or settings[:1]
        self.stages[-1].run(settings, lambda done: self._advance(part * done))

    def _climb(self, family: Family, step: float, width: int) -> None:
        """Try the neighbours of the `width` best settings, for as long as that helps."""
        trials, best = self.stages[-1], -math.inf
        thorough = len(trials.study) <= _THOROUGH
        while (leaders := _leaders(trials, family)[:width]) and not trials.out_of_time:
            scores = leaders[0][1]
            if scores.mean() <= best + _NOISE * _standard_error(scores):
                return
            best = scores.mean()
            self._try([each for one, _ in leaders for each in family.near(one, step, thorough)])

    def _rescale(self) -> None:
        """A sample that lost a fold is passed over, since scales go by the folds' numbers."""
        trials = self.stages[-1]
        if self._learn is None or len(trials.study.splits) < len(self._study.splits):
            return
        for _ in range(_ROUNDS):
            leaders = [each for each in _leaders(trials) if describe(each[0].kernel.kind).decays]
            if not leaders or trials.out_of_time:
                return
            setting, scores = leaders[0]
            parent = next(family for family in self.families if family.owns(setting))
            family = parent.with_scales(self._learn(trials.study, setting))
            self.families.append(family)
            self._try([*family.near(family.middle()._replace(C=setting.C), 1, False)])
            self._climb(family, 1, 1)
            reached = max((each.mean() for _, each in _leaders(trials, family)), default=-math.inf)
            if reached > scores.mean():  # it goes on to more rows, in place of earlier scales
                self._families = [f for f in self._families if f.scales is None] + [family]
            if reached <= scores.mean() + _NOISE * _standard_error(scores):
                return

    def _openings(self, earlier: Trials, family: Family, thorough: bool) -> list[Setting]:
        """What to try first on more rows: nothing, if the family has fallen behind."""
        leaders, top = _leaders(earlier, family), _leaders(earlier)[0][1]
        error = _standard_error(top)
        if not leaders or leaders[0][1].mean() < top.mean() - 2 * error:
            return []
        best = leaders[0][1].mean()
        close = [setting for setting, scores in leaders if scores.mean() >= best - _NOISE * error]
        settings = list(family.near(min(close, key=lambda setting: setting.C), 1, thorough))
        # If the dullest setting did as well as any, the sample was too small to show the way.
        dullest = earlier.scores().get(family.first()[0])
        if dullest is not None and dullest.mean() >= best - 1.5 * error:
            settings += family.first(1 if thorough else 2)
        return settings

    def run(self, timed: bool) -> None:
        """If `timed`, a given grid is tried on samples first too, so a stop leaves a choice."""
        given = all(family.given for family in self._families)
        whole = given and not (timed and len(self._study) > _THOROUGH)
        samples = [] if whole else _samples(self._study, self._random)
        weights = 3.0 ** np.arange(len(samples) + 1)
        for rows, weight in zip([*samples, None], weights / weights.sum(), strict=True):
            study = self._study if rows is None else self._study.sample(rows)
            earlier = next((stage for stage in self.stages[::-1] if stage.scores()), None)
            if not study.splits or (self.stages and self.stages[-1].out_of_time):
                continue
            for stage in self.stages:
                stage.release()
            self.stages.append(self._open_trials(study))
            self._left, thorough = weight, len(study) <= _THOROUGH
            openings = [
                self._openings(earlier, family, thorough)
                if earlier and not given
                else family.first()
                for family in self._families
            ]
            self._try([setting for each in openings for setting in each], 1 if given else 0.6)
            for family in () if given else self._families:
                self._climb(family, 1, 1 if earlier else 3)
            self._rescale()
            for family in self._families if rows is None and thorough and not given else ():
                self._climb(family, 0.5, 1)
            self._advance(self._left)
