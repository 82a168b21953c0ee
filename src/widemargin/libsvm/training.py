"""What `svm-train` does between reading its data and writing its model."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.fitting.classification import Formulation, check_nu, nu_margin, soft_margin
from widemargin.fitting.cross_validation import leave_out, weighted_folds
from widemargin.fitting.folds import FOLDS
from widemargin.fitting.held_out import decide_rows
from widemargin.fitting.kernel_training import KernelTraining, Model, Settings
from widemargin.fitting.pairs import fit_pairs
from widemargin.fitting.probability import calibrate, couple
from widemargin.fitting.single import epsilon_tube, fit_single, nu_tube, one_class
from widemargin.fitting.slots import number_classes, output_weights
from widemargin.kernels.base import KernelFunction
from widemargin.libsvm.model import MARKS, LibsvmModel, choose, kernel_columns, serial_numbers
from widemargin.solvers.problem import EPSILON, NORM, STEPS


@dataclass
class Options:
    svm_type: str
    function: KernelFunction
    settings: Settings
    C: float
    nu: float
    epsilon: float
    probability: bool
    class_weights: list[tuple[float, float]] = field(default_factory=list)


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


class Trainer:
    """One data set and its options. Fits on any of its rows share one Gram matrix."""

    def __init__(self, X: sp.csr_array, y: np.ndarray, options: Options) -> None:
        self._options, self._vectors, self._y, self.largest_nu = options, X, y, 1.0
        self._classes, self._labels, self._factors = (
            np.zeros(0),
            np.zeros(len(y), np.intp),
            np.ones(1),
        )
        if options.svm_type.endswith("svc"):
            self._classes, self._labels = _in_order_of_appearance(y)
            self._factors = np.ones(len(self._classes))
            if options.class_weights and options.svm_type == "nu_svc":
                warnings.warn("-w applies only to C-SVC (-s 0), and is ignored", stacklevel=2)
            for label, weight in options.class_weights if options.svm_type == "c_svc" else ():
                if label not in self._classes:
                    warnings.warn(
                        f"class label {label:g} specified in weight is not found", stacklevel=2
                    )
                self._factors[self._classes == label] *= weight
            if np.count_nonzero(self._factors) < 2:
                raise ValueError("fewer than two classes have any weight")
            if options.svm_type == "nu_svc":
                self.largest_nu = check_nu(options.nu, np.bincount(self._labels) * self._factors)
        data: Any = X
        if options.function.kind == "precomputed":
            serials = serial_numbers(X, X.shape[1] - 1)
            self._vectors, data = sp.csr_array(serials[:, None] * 1.0), kernel_columns(X, serials)
        self.training = KernelTraining(options.function, data, options.settings, primal=True)
        self._random = np.random.RandomState(0)

    def _margin(self) -> Formulation:
        if self._options.svm_type == "nu_svc":
            return partial(nu_margin, nu=self._options.nu)
        return partial(soft_margin, C=self._options.C)

    def _fit(self, weights: Sequence[np.ndarray]) -> list[list[Model]]:
        options, labels = self._options, self._labels
        match options.svm_type:
            case "one_class":
                solve = partial(one_class, nu=options.nu)
                return fit_single(self.training, [solve], labels, weights)
            case "epsilon_svr":
                tube = partial(epsilon_tube, C=options.C, epsilon=options.epsilon)
            case "nu_svr":
                tube = partial(nu_tube, C=options.C, nu=options.nu)
            case _:
                bounds = [each * self._factors[labels] for each in weights]
                classes = len(self._classes)
                return fit_pairs(self.training, [self._margin()], labels, bounds, classes)
        return fit_single(self.training, [tube], self._y, weights)

    def _sigmoids(self, model: Model, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        classes = self._labels, weights, self._factors
        return calibrate(self.training, self._margin(), *classes, model, self._random, 1.0)

    def _read(self, sigmoids: Any, _: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        if sigmoids is None:
            return choose(self._options.svm_type, self._classes, decisions)
        return self._classes[
            couple(decisions, sigmoids[0], sigmoids[1], self._factors > 0).argmax(axis=1)
        ]

    def cross_validate(self, count: int) -> np.ndarray:
        """Each row's prediction by the model of the folds that it is not in."""
        if len(self._y) < 2:
            raise ValueError("cross-validation needs at least two rows")
        everyone, predictions = np.ones(len(self._y)), np.empty(len(self._y))
        alone, classes = np.arange(len(everyone)), len(self._classes)  # as in LIBSVM, copies too
        folds = weighted_folds(self._labels, everyone, alone, count, self._random)
        for held, weights, model in leave_out(self.training, self._fit, everyone, folds, classes):
            by_probability = self._options.probability and len(self._classes)
            read = partial(self._read, self._sigmoids(model, weights) if by_probability else None)
            predictions[held] = decide_rows(self.training, [model], held, read)
        return predictions

    def _noise_scale(self) -> float:
        """Of a Laplace distribution of held-out errors, less those beyond five deviations."""
        errors = abs(self._y - self.cross_validate(FOLDS))
        return float(errors[errors <= 5 * np.sqrt(2) * errors.mean()].mean())

    def _density_marks(self, model: Model) -> np.ndarray:
        """The middles of five equally full bins of decision values on each side of zero."""
        rows, half = np.arange(len(self._y)), MARKS // 2
        values = np.sort(
            decide_rows(self.training, [model], rows, lambda _, decisions: decisions[:, 0])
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

    def train(self) -> tuple[LibsvmModel, Iterator[str]]:
        """The model, and the lines in which LIBSVM would describe it."""
        options, weights = self._options, np.ones(len(self._y))
        [[model]] = self._fit([weights])
        A = B = marks = np.zeros(0)
        if options.probability and len(self._classes):
            A, B = self._sigmoids(model, weights)
        elif options.probability and options.svm_type == "one_class":
            marks = self._density_marks(model)
        elif options.probability:
            A = np.array([self._noise_scale()])
        solution = model.counts, model.coefficients, -model.intercepts, self._vectors[model.support]
        result = LibsvmModel(
            options.svm_type, options.function, self._classes, *solution, A, B, marks
        )
        if model.coef is not None:
            result = result.holding(model.coef, options.settings.tol)
        return result, self._describe(model)

    def _describe(self, model: Model) -> Iterator[str]:
        options, terms = self._options, output_weights(model.coefficients, model.counts)
        rows, b = model.support.repeat(np.diff(terms.starts)), terms.values
        at_bound = abs(b) >= abs(model.bounds[terms.outputs]) * self._factors[
            self._labels[rows]
        ] * (1 - 1e-12)
        alphas, vectors, bounded = (
            np.bincount(terms.outputs, x, terms.width) for x in (abs(b), b != 0, at_bound)
        )
        sizes, (lows, highs) = (
            np.bincount(self._labels),
            np.triu_indices(max(2, len(self._classes)), 1),
        )
        for p, report in enumerate(model.report):
            objective = report[NORM] / 2
            yield f"*\noptimization finished, #iter = {report[STEPS]:.0f}"
            match options.svm_type:
                case "c_svc":
                    objective -= alphas[p]
                    if (factor := self._factors[lows[p]]) == self._factors[highs[p]] > 0:
                        most = options.C * factor * (sizes[lows[p]] + sizes[highs[p]])
                        yield f"nu = {alphas[p] / most:f}"
                case "nu_svc":
                    yield f"C = {model.bounds[p]:f}"
                case "epsilon_svr":
                    objective += options.epsilon * alphas[p] - self._y[rows] @ b
                    yield f"nu = {alphas[p] / (options.C * len(self._y)):f}"
                case "nu_svr":
                    objective -= self._y[rows] @ b
                    yield f"epsilon = {report[EPSILON]:f}"
            yield f"obj = {objective:f}, rho = {-model.intercepts[p]:f}"
            yield f"nSV = {vectors[p]:.0f}, nBSV = {bounded[p]:.0f}"
        if len(self._classes):
            yield f"Total nSV = {len(model.support)}"
