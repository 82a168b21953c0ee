"""From the options of `widemargin train` to an estimator, and a search for its parameters."""

import re
import sys
from difflib import get_close_matches
from typing import Any, NamedTuple

from sklearn.metrics import get_scorer_names

from widemargin import SVC, SVCCV, SVR, SVRCV, OneClassSVM
from widemargin.svm.parameters import check_values
from widemargin.tables.cells import listed
from widemargin.tables.preparing.targets import CLASSIFICATION, OUTLIERS, REGRESSION

_OUTLIER_SHARE = 0.05
_NEEDS_PROBABILITIES = re.compile("log_loss|brier|roc_auc_ov")


class Recipe(NamedTuple):
    """The options by name. The first four are lists, of the values that were given."""

    kernel: list[str]
    cost: list[float]
    gamma: list[float | str]
    degree: list[int]
    coef0: float
    epsilon: float | None
    nu: float | None
    balanced: bool
    scoring: str | None
    tol: float
    max_time: float | None
    cache_size: float | None
    jobs: int | None
    device: str
    seed: int

    @property
    def _lists(self) -> dict[str, list[Any]]:
        return {"kernel": self.kernel, "C": self.cost, "gamma": self.gamma, "degree": self.degree}

    @property
    def _has_choice(self) -> bool:
        return any(len(values) > 1 for values in self._lists.values())

    def searches(self, task: str) -> bool:
        """Values for C or gamma are taken as final, unless there is a choice among several."""
        return task != OUTLIERS and (self._has_choice or not (self.cost or self.gamma))

    @property
    def races(self) -> bool:
        """Whether the kind of model is left to `train`."""
        return not any(self._lists.values())

    def _check(self, task: str) -> None:
        for flag, is_given, tasks in (
            ("-C", self.cost, (CLASSIFICATION, REGRESSION)),
            ("--epsilon", self.epsilon is not None, (REGRESSION,)),
            ("--nu", self.nu is not None, (OUTLIERS,)),
            ("--balanced", self.balanced, (CLASSIFICATION,)),
        ):
            if is_given and task not in tasks:
                raise ValueError(f"{flag} is for {' or '.join(tasks)}, but the task is {task}")
        if self.scoring is not None and self.scoring not in (names := get_scorer_names()):
            close = listed(get_close_matches(self.scoring, names, cutoff=0))
            raise ValueError(f"there is no scorer {self.scoring!r}; the nearest are {close}")
        if not self.searches(task) and (self.scoring or self._has_choice):
            cause = "outliers have no labels" if task == OUTLIERS else "-C or --gamma is given"
            raise ValueError(f"--scoring and repeated options need a search, but {cause}")

    def _shared(self, task: str) -> dict[str, Any]:
        shared: dict[str, Any] = {
            "coef0": self.coef0,
            "tol": self.tol,
            "n_jobs": self.jobs,
            "device": self.device,
            "verbose": sys.stderr.isatty(),
        }
        if task == CLASSIFICATION:
            shared.update(
                class_weight="balanced" if self.balanced else None, random_state=self.seed
            )
        optional = {"epsilon": self.epsilon, "cache_size": self.cache_size}
        return shared | {name: value for name, value in optional.items() if value is not None}

    def estimator(self, task: str, probability: bool) -> Any:
        self._check(task)
        check_values("train", {"max_time": self.max_time})
        given = {name: values[0] for name, values in self._lists.items() if values}
        given |= self._shared(task)
        estimator: Any
        if task == OUTLIERS:
            estimator = OneClassSVM(nu=_OUTLIER_SHARE if self.nu is None else self.nu, **given)
        else:
            estimator = (
                SVR(**given) if task == REGRESSION else SVC(probability=probability, **given)
            )
        check_values(type(estimator).__name__, vars(estimator), estimator._rules)
        return estimator

    def search(self, task: str) -> Any:
        if not self.searches(task):
            return None
        shared = self._shared(task)
        if task == CLASSIFICATION and _NEEDS_PROBABILITIES.search(self.scoring or ""):
            shared["probability"] = True
        if task == REGRESSION:
            shared["all_rows"] = True  # the fill values have been left out already
        return (SVRCV if task == REGRESSION else SVCCV)(
            Cs=self.cost or None,
            gammas=self.gamma or None,
            kernel=self.kernel or "rbf",
            degree=self.degree or 3,
            scoring=self.scoring or ("balanced_accuracy" if self.balanced else None),
            **shared,
        )
