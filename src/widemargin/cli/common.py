"""What the commands share."""

import errno
import os
from pathlib import Path
from typing import Any


def check_output(output: Path, *inputs: Path) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy an input."""
    if output.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(output))
    if not output.parent.is_dir():
        raise ValueError(f"{output}: the folder {output.parent} does not exist")
    for source in inputs:
        if output.is_file() and source.exists() and output.samefile(source):
            raise ValueError(f"{output} is also an input; choose another name for the output")


def describe_fit(estimator: Any, seconds: float) -> str:
    verdict = "NOT converged" if estimator.fit_status_ else "certified"
    return (
        f"{len(estimator.support_):,} support vectors in {seconds:.3f} s; {verdict}: KKT violation "
        f"{estimator.kkt_violation_:.2g} (tol {estimator.tol:g}), "
        f"duality gap {estimator.duality_gap_:.2g}"
    )


def describe_accuracy(correct: int, total: int) -> str:
    return f"Accuracy: {correct / total:.2%} ({correct:,} of {total:,})"
