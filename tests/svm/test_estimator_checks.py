import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks

from widemargin import (
    SVC,
    SVCCV,
    SVR,
    SVRCV,
    BudgetSVC,
    LinearSVC,
    LinearSVR,
    LocalSVC,
    LocalSVCCV,
    LocalSVR,
    NuSVC,
    NuSVR,
    OneClassSVM,
)

KERNEL = [
    SVC(),
    SVC(probability=True, random_state=0),
    NuSVC(),
    SVC(kernel="laplacian"),
    SVR(),
    NuSVR(),
    OneClassSVM(),
    LocalSVC(cell_size=40),
    LocalSVR(cell_size=40),
    LocalSVCCV([1, 10], ["scale"]),
    SVCCV([1, 10], ["scale"], cv=2),
    SVRCV([1, 10], ["scale"], cv=2),
]
LINEAR = [LinearSVC(), LinearSVC(multi_class="crammer_singer"), LinearSVR()]
EQUIVALENCE = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]


def expected_failures(estimator):
    """scikit-learn's own SVMs are excused these too."""
    if isinstance(estimator, BudgetSVC) or getattr(estimator, "multi_class", "ovr") != "ovr":
        return {}
    excused = dict.fromkeys(EQUIVALENCE, "gamma='scale' ignores weights, and the check ignores tol")
    if isinstance(estimator, NuSVC):
        excused["check_class_weight_classifiers"] = "its weights make any usual nu infeasible"
    return excused


@estimator_checks.parametrize_with_checks(
    [*KERNEL, BudgetSVC(budget=50), *LINEAR], expected_failed_checks=expected_failures
)
def test_estimator_checks(estimator, check):
    check(estimator)


@estimator_checks.parametrize_with_checks(
    [LinearSVC(penalty="l1")], expected_failed_checks=expected_failures, xfail_strict=False
)
def test_the_l1_penalty_whose_excused_checks_depend_on_rounding(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator",
    [SVC(gamma=0.1), NuSVC(gamma=0.1, nu=0.2), SVR(gamma=0.1), LinearSVC(), SVCCV([1, 9], [0.1])],
)
@pytest.mark.parametrize("name", EQUIVALENCE)
def test_weights_equal_repeats_given_gamma_and_a_tight_tol(estimator, name):
    getattr(estimator_checks, name)("", clone(estimator).set_params(tol=1e-11))
