"""What all the estimators share, kernel or linear."""

from abc import ABC
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from sklearn.base import BaseEstimator

from widemargin.svm.parameters import RULES, Rule, check_values


class Estimator(BaseEstimator, ABC):
    tol: float
    verbose: bool | int
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    n_features_in_: int
    _rules: ClassVar[dict[str, Rule]] = RULES

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()`, unchanged, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Check the parameters; and after an error or Ctrl-C, leave the estimator as it was."""
        check_values(type(self).__name__, self.__dict__, self._rules)
        before = self.__dict__.copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _label(self) -> str | None:
        """For the progress bar, if there is to be one."""
        return type(self).__name__ if self.verbose else None
