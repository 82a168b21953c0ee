from sklearn.base import clone
from sklearn.utils import estimator_checks

from widemargin import SVC

ESTIMATORS = [SVC(), SVC(probability=True, random_state=0)]
EQUIVALENCE = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]


def expected_failures(estimator):
    """scikit-learn's own SVMs are excused the same two."""
    return dict.fromkeys(EQUIVALENCE, "gamma='scale' ignores weights, and the check ignores tol")


@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_weights_equal_repeats_given_gamma_and_a_tight_tol():
    for name in EQUIVALENCE:
        getattr(estimator_checks, name)(
            "SVC", clone(ESTIMATORS[0]).set_params(gamma=0.1, tol=1e-11)
        )
