"""A pytest plugin that puts our estimators in place of scikit-learn's, for its own tests."""

import pytest
from sklearn import svm

import widemargin

for name in svm.__all__:
    setattr(svm, name, getattr(widemargin, name))

# docs/compatibility.md lists each of these differences.
EXCUSED = {
    "private API": [
        "test_tweak_params",
        "test_gamma_scale",
        "test_svc_raises_error_internal_representation",
    ],
    "negative weights are an error": [
        "test_negative_weights_svc_leave_just_one_label",
        "test_negative_weights_svc_leave_two_labels",
        "test_negative_weight_equal_coeffs",
    ],
    "sparse rows may go to a model trained dense": ["test_bad_input"],
    "a callable's shape is checked in fit": ["test_svr_errors"],
    "overflow is refused before training": ["test_svc_nonfinite_params"],
    "the l1 optimum is not unique there": ["test_linearsvm_liblinear_sample_weight"],
    "dual has no effect": ["test_linearsvc_parameters"],
    "linear iterations are not LIBLINEAR's": ["test_linear_svm_convergence_warnings"],
    "probability is not deprecated": [
        "test_probability_raises_futurewarning",
        "test_svc_nusvc_probA_probB_deprecated",
    ],
}


def pytest_collection_modifyitems(items):
    reasons = {test: reason for reason, tests in EXCUSED.items() for test in tests}
    for item in items:
        if item.originalname in reasons:
            item.add_marker(pytest.mark.xfail(reason=reasons[item.originalname]))
