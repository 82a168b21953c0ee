"""What `svm-train` does between reading its data and writing its model."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.fitting.calibration import calibrate
from widemargin.fitting.cross_validation import decide_rows, leave_out, weighted_folds
from widemargin.fitting.data import TrainingSet, number_classes
from widemargin.fitting.fit import fit_model
from widemargin.fitting.folds import FOLDS
from widemargin.fitting.formulations.base import Formulation
from widemargin.fitting.formulations.margins import SoftMargin
from widemargin.fitting.formulations.nu_margin import NuMargin
from widemargin.fitting.formulations.one_class import OneClass
from widemargin.fitting.formulations.regression import EpsilonTube, NuTube
from widemargin.fitting.kernel_session import KernelSession, Settings
from widemargin.fitting.model import Model
from widemargin.kernels.function import KernelFunction
from widemargin.libsvm.model import MARKS, LibsvmFile, kernel_columns, serial_numbers, without_coef
from widemargin.solvers.report import NORM, STEPS

# By -s, each formulation and the parameters that it takes.
FORMULATIONS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "c_svc": (SoftMargin, ("C",)),
    "nu_svc": (NuMargin, ("nu",)),
    "one_class": (OneClass, ("nu",)),
    "epsilon_svr": (EpsilonTube, ("C", "epsilon")),
    "nu_svr": (NuTube, ("C", "nu")),
}


def _in_order_of_appearance(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    for row in np.flatnonzero((y % 1 != 0) | (abs(y) >= 2**31))[:1]:
        raise ValueError(
            f"the label {y[row]:g} of data row {row + 1} is not a 32-bit integer, so it "
            "cannot name a class; for regression, use -s 3 or -s 4"
        )
    if y.min() == y.max():
        raise ValueError(f"there is only one class (every label is {y[0]:g}); for that, use -s 2")
    classes, labels = number_classes(y)
    order = np.unique(labels, return_index=True)[1].argsort()
    order = np.array([1, 0]) if classes.tolist() == [-1, 1] else order
    return classes[order], order.argsort()[labels]


def _training_data(
    svm_type: str, X: Any, y: np.ndarray, class_weights: Sequence[tuple[float, float]]
) -> TrainingSet:
    weights = np.ones(len(y))
    if not svm_type.endswith("svc"):
        return TrainingSet(X, y if svm_type.endswith("svr") else np.zeros(len(y), np.intp), weights)
    classes, labels = _in_order_of_appearance(y)
    factors = np.ones(len(classes))
    if class_weights and svm_type == "nu_svc":
        warnings.warn("-w applies only to C-SVC (-s 0), and is ignored", stacklevel=2)
    for label, weight in class_weights if svm_type == "c_svc" else ():
        if label not in classes:
            warnings.warn(f"class label {label:g} specified in weight is not found", stacklevel=2)
        factors[classes == label] *= weight
    if np.count_nonzero(factors) < 2:
        raise ValueError("fewer than two classes have any weight")
    return TrainingSet(X, labels, weights, None, classes, factors)


class SvmTrain:
    """One data set and its options. Fits on any of its rows share the `session`."""

    def __init__(
        self,
        X: sp.csr_array,
        y: np.ndarray,
        svm_type: str,
        formulation: Formulation,
        function: KernelFunction,
        settings: Settings,
        probability: bool,
        class_weights: Sequence[tuple[float, float]],
    ) -> None:
        self._type, self._probability, self._serials = svm_type, probability, None
        if function.kind == "precomputed":
            self._serials = serial_numbers(X, X.shape[1] - 1)
            X = kernel_columns(X, self._serials)
        self._data = _training_data(svm_type, X, y, class_weights)
        self.formulation = formulation.checked(self._data.class_totals())
        function = replace(function, sums_to_zero=formulation.sums_to_zero)
        self.session, self._random = KernelSession(function, X, settings), np.random.RandomState(0)

    def _calibrated(self, data: TrainingSet, model: Model) -> Model:
        if not (self._probability and len(data.classes)):
            return model
        return calibrate(self.session, self.formulation, data, model, self._random)

    def _answers(self, model: Model, _: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        if len(model.probB):
            return model.classes[model.probabilities(decisions).argmax(axis=1)]
        return LibsvmFile(self._type, model).answers(decisions)

    def cross_validate(self, count: int) -> np.ndarray:
        """Each row's prediction by the model of the folds that it is not in."""
        predictions = np.empty(len(self._data.weights))
        if len(predictions) < 2:
            raise ValueError("cross-validation needs at least two rows")
        folds = weighted_folds(self._data, count, self._random)
        for held, rest, model in leave_out(self.session, self.formulation, self._data, folds):
            read = partial(self._answers, self._calibrated(rest, model))
            predictions[held] = decide_rows(self.session, [model], held, read)
        return predictions

    def _noise_scale(self) -> float:
        """Of a Laplace distribution of held-out errors, less those beyond five deviations."""
        errors = abs(self._data.targets - self.cross_validate(FOLDS))
        return float(errors[errors <= 5 * np.sqrt(2) * errors.mean()].mean())

    def _density_marks(self, model: Model) -> np.ndarray:
        """The middles of five equally full bins of decision values on each side of zero."""
        rows, half = np.arange(len(self._data.weights)), MARKS // 2
        values = np.sort(
            decide_rows(self.session, [model], rows, lambda _, decisions: decisions[:, 0])
        )
        outside, inside = values[values < 0], values[values >= 0]
        if min(len(outside), len(inside)) < half:
            warnings.warn(
                f"probabilities need {half} rows on each side of the boundary", stacklevel=2
            )
            return np.zeros(0)
        below = outside[np.arange(half) * len(outside) // half]
        edges = np.r_[below, 0, inside[np.arange(1, half + 1) * len(inside) // half - 1]]
        return (edges[1:] + edges[:-1]) / 2

    def train(self) -> tuple[LibsvmFile, Iterator[str]]:
        """The model, and the lines in which LIBSVM would describe it."""
        model = fit_model(self.session, self.formulation, self._data)
        stored = self._calibrated(self._data, model).on(self._data.X)
        if self._serials is not None:
            stored = replace(stored, support=self._serials[model.support] - 1)
        file = LibsvmFile(self._type, without_coef(stored, self.session.settings.tol))
        if self._probability and self._type == "one_class":
            file = file._replace(marks=self._density_marks(model))
        elif self._probability and not len(model.classes):
            file = file._replace(noise=np.array([self._noise_scale()]))
        return file, self._describe(model)

    def _describe(self, model: Model) -> Iterator[str]:
        data, weights, factors = self._data, model.weights(), self._data.class_weights
        rows, b = model.support.repeat(np.diff(weights.starts)), weights.values
        at_bound = abs(b) >= abs(model.C[weights.outputs]) * data.costs[rows] * (1 - 1e-12)
        alphas, vectors, bounded = (
            np.bincount(weights.outputs, x, weights.width) for x in (abs(b), b != 0, at_bound)
        )
        sizes = np.bincount(data.labels)
        lows, highs = np.triu_indices(max(2, len(data.classes)), 1)
        for p, report in enumerate(model.report):
            objective = report[NORM] / 2
            yield f"*\noptimization finished, #iter = {report[STEPS]:.0f}"
            match self.formulation:
                case SoftMargin():
                    objective -= alphas[p]
                    if (factor := factors[lows[p]]) == factors[highs[p]] > 0:
                        most = model.C[p] * factor * (sizes[lows[p]] + sizes[highs[p]])
                        yield f"nu = {alphas[p] / most:f}"
                case NuMargin():
                    yield f"C = {model.C[p]:f}"
                case EpsilonTube(C, epsilon):
                    objective += epsilon * alphas[p] - data.targets[rows] @ b
                    yield f"nu = {alphas[p] / (C * sizes[0]):f}"
                case NuTube():
                    objective -= data.targets[rows] @ b
                    yield f"epsilon = {NuTube.epsilon(report):f}"
            yield f"obj = {objective:f}, rho = {-model.intercepts[p]:f}"
            yield f"nSV = {vectors[p]:.0f}, nBSV = {bounded[p]:.0f}"
        if len(data.classes):
            yield f"Total nSV = {len(model.support)}"
