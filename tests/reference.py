"""An independent solver for the tests: Clarabel, an interior-point method."""

import clarabel
import numpy as np
import scipy.sparse as sp
from hypothesis import assume, currently_in_test_context


def solve_qp(P, q, equal, at_most):
    """The least x'Px / 2 + q'x, and x, given (A, b) for both Ax = b and Ax <= b."""
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    A = sp.vstack([sp.csc_array(equal[0]), sp.csc_array(at_most[0])], format="csc")
    cones = [clarabel.ZeroConeT(len(equal[1])), clarabel.NonnegativeConeT(len(at_most[1]))]
    b = np.r_[equal[1], at_most[1]]
    solution = clarabel.DefaultSolver(
        sp.triu(sp.coo_array(P), format="csc"), q, A, b, cones, settings
    ).solve()
    solved = "Solved" in str(solution.status)
    if currently_in_test_context():
        assume(solved)  # some drawn problems are beyond it
    assert solved
    return solution.obj_val, np.array(solution.x)


def solve_dual(K, target, low, high, groups, sums):
    """The least b'Kb / 2 - target'b within the bounds, with `groups @ b = sums`."""
    bounds = sp.vstack([sp.eye(len(K)), -sp.eye(len(K))]), np.r_[high, -low]
    return solve_qp(K, -target, (np.atleast_2d(groups) * 1.0, np.atleast_1d(sums)), bounds)[0]


def solve_linear_svc(X, signs, C):
    """The least |w|^2 / 2 + C sum(hinge), with a free intercept, from the primal."""
    n, d = X.shape
    size = abs(X).max(axis=0)  # in these units the program is well scaled
    P = sp.diags(np.r_[size**-2.0, np.zeros(1 + n)])
    margins = sp.hstack([-signs[:, None] * np.c_[X / size, np.ones(n)], -sp.eye(n)])
    slacks = sp.hstack([sp.csr_array((n, d + 1)), -sp.eye(n)])
    at_most = sp.vstack([margins, slacks]), np.r_[-np.ones(n), np.zeros(n)]
    q = np.r_[np.zeros(d + 1), np.full(n, C)]
    return solve_qp(P, q, (np.zeros((0, len(q))), []), at_most)[0]
