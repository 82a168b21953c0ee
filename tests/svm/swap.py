"""A pytest plugin that puts our estimators in place of scikit-learn's, for its own tests."""

from fnmatch import fnmatch
from itertools import product

import pytest

import widemargin

widemargin.patch_sklearn()

BY_CHANCE = "the l1 optimum is not unique there"
# docs/compatibility.md lists each of these differences. A name stands for every case of a test,
# and a pattern for those that match it. Each must fail, unless that is a matter of chance.
EXCUSED = {
    "private API": [
        "test_tweak_params",
        "test_gamma_scale",
        "test_svc_raises_error_internal_representation",
    ],
    "negative weights are an error": [
        "test_negative_weights_svc_leave_just_one_label",
        "test_negative_weights_svc_leave_two_labels*mask-label-1*",
        "test_negative_weight_equal_coeffs*mask-label-1*",
    ],
    "sparse rows may go to a model trained dense": ["test_bad_input"],
    "a callable's shape is checked in fit": ["test_svr_errors"],
    "overflow is refused before training": ["test_svc_nonfinite_params"],
    BY_CHANCE: ["test_linearsvm_liblinear_sample_weight*params0*"],
    "dual has no effect": [
        "test_linearsvc_parameters*-True-l1-*",
        "test_linearsvc_parameters*-False-l?-hinge*",
    ],
    "linear iterations are not LIBLINEAR's": ["test_linear_svm_convergence_warnings"],
    "probability is not deprecated": [
        "test_probability_raises_futurewarning",
        "test_svc_nusvc_probA_probB_deprecated",
    ],
}


def pytest_collection_modifyitems(items):
    for item, (reason, tests) in product(items, EXCUSED.items()):
        if any(test == item.originalname or fnmatch(item.name, test) for test in tests):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=reason != BY_CHANCE))
