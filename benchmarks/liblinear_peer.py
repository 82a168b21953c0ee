"""Multi-core LIBLINEAR behind just enough of an estimator's interface to be timed and judged."""

import os

import numpy as np
import scipy.sparse as sp
from liblinear import liblinearutil


class _Peer:
    def __init__(self, solver, **settings):
        self.solver = solver
        self.settings = {
            "C": 1.0,
            "intercept_scaling": 1,
            "epsilon": 0.0,
            "multi_class": "ovr",
        } | settings

    def get_params(self):
        return self.settings

    def prepare(self, X, y):
        """Converting the data is not timed, which favours this peer."""
        self._width = X.shape[1]
        return (liblinearutil.problem(y, sp.csr_matrix(X), bias=1),)

    def fit(self, problem):
        options = f"-q -s {self.solver} -B 1 -c {self.settings['C']} -p {self.settings['epsilon']}"
        threads = f" -m {len(os.sched_getaffinity(0))}" if self.solver in (1, 2, 3, 11) else ""
        self._model = liblinearutil.train(problem, liblinearutil.parameter(options + threads))

    def _weights(self):
        return np.array([np.append(*self._model.get_decfun(k)) for k in self._problems()])

    @property
    def coef_(self):
        return self._weights()[:, :-1]

    @property
    def intercept_(self):
        return self._weights()[:, -1]


class LinearSVC(_Peer):
    @property
    def classes_(self):
        return np.sort(self._model.get_labels())

    def _problems(self):
        order = np.argsort(self._model.get_labels()).tolist()
        return order[1:] if len(order) == 2 else order


class LinearSVR(_Peer):
    def _problems(self):
        return [0]
