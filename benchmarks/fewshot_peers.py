"""The SVM head as general differentiable QP layers pose it.

Each takes (episodes, n, k, C), does whatever set-up can be reused, and returns a function from
the Gram matrices (B, n, n) and one-hot labels (B, n, k) to the dual coefficients (B, n, k).
"""

from functools import partial
from importlib.util import find_spec

import scipy.sparse as sp
import torch


def _qpth(episodes, n, k, C):
    from qpth.qp import QPFunction

    layer, identity = QPFunction(verbose=-1, check_Q_spd=False), torch.eye(n * k).double()
    sums = torch.eye(n).double().repeat(1, k)

    def solve(K, Y):
        y, hessian = Y.mT.flatten(1), torch.kron(torch.eye(k).double()[None], K.contiguous())
        A = layer(hessian, -y, identity, C * y, sums, torch.zeros(n).double())
        return A.view(episodes, k, n).mT

    return solve


def _moreau(episodes, n, k, C, solver, method="auto", direct=True, tol=1e-8):
    """In the slacks z = C Y - A >= 0, with the Hessian given as the sparse matrix that it is."""
    import moreau
    from moreau.torch import Solver

    hessian = sp.block_diag([sp.csr_array(torch.ones(n, n).numpy())] * k, "csr")
    rows = sp.vstack([sp.hstack([sp.eye(n)] * k), *[-sp.eye(n * k)] * (not direct)], "csr")
    if direct:
        bounds = {"dir_cones": [moreau.DirectConeSpec(kind="nonneg", indices=[*range(n * k)])]}
    else:
        bounds = {"num_nonneg_cones": n * k}
    settings = {
        "ipm_settings": moreau.IPMSettings(
            direct_solve_method=method, tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol
        )
    }
    layer = Solver(
        n * k,
        rows.shape[0],
        *(torch.tensor(part).long() for M in (hessian, rows) for part in (M.indptr, M.indices)),
        moreau.Cones(num_zero_cones=n, **bounds),
        moreau.Settings(
            solver=solver, device="cpu", batch_size=episodes, **settings if solver == "ipm" else {}
        ),
    )
    entries = torch.tensor(rows.data).double().repeat(episodes, 1)
    right = (C * (torch.arange(rows.shape[0]) < n).double()).repeat(episodes, 1)

    def solve(K, Y):
        linear = (Y - C * K @ Y).mT.flatten(1)
        z = layer.solve(K.flatten(1).repeat(1, k), entries, linear, right).x
        return C * Y - z.view(episodes, k, n).mT

    return solve


def peers():
    """The layers that are installed, in every configuration worth trying."""
    found = {}
    if find_spec("moreau"):
        found["Moreau, active set"] = partial(_moreau, solver="active_set", direct=False)
        for method in ("qdldl", "faer"):
            for tol in (1e-8, 1e-11):  # its default, and one at which its gradients are better
                name = f"Moreau, interior point, {method}, {tol:g}"
                found[name] = partial(_moreau, solver="ipm", method=method, tol=tol)
    if find_spec("qpth"):
        found["qpth"] = _qpth
    return found
