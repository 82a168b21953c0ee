"""`widemargin train`"""

import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from widemargin.cli.common import check_output, describe_fit


class Kernel(StrEnum):
    rbf = "rbf"
    linear = "linear"
    poly = "poly"
    sigmoid = "sigmoid"


def _gamma(text: str) -> float | str:
    try:
        return text.lower() if text.lower() in ("scale", "auto") else float(text)
    except ValueError:
        raise BadParameter(
            f"{text!r} is not a number, 'scale' or 'auto'", param_hint="--gamma"
        ) from None


def _class_labels(data: Path, y: Any) -> Any:
    if y is None:
        raise ValueError(f"{data}: the lines have no labels, which training needs")
    odd = (y != y.round()) | (abs(y) > 2**53)
    if odd.any():
        raise ValueError(
            f"{data}: the label {y[odd][0]:g} of data row {odd.argmax() + 1} is not a whole "
            "number, so it cannot name a class"
        )
    if y.min() == y.max():
        raise ValueError(
            f"{data}: there is only one class (every label is {y[0]:g}); two are needed"
        )
    return y.astype("int64")


def train(
    data: Annotated[Path, Argument(help="LIBSVM text, plain or compressed.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    kernel: Annotated[Kernel, Option(case_sensitive=False, help="The kernel.")] = Kernel.rbf,
    cost: Annotated[float, Option("-C", "-c", "--C", help="The price of a margin error.")] = 1.0,
    gamma: Annotated[str, Option("--gamma", "-g", help="A number, 'scale' or 'auto'.")] = "scale",
    degree: Annotated[int, Option(help="Of the polynomial kernel.")] = 3,
    coef0: Annotated[float, Option(help="The constant in the poly and sigmoid kernels.")] = 0.0,
    scale: Annotated[bool, Option(help="Divide each feature by its range.")] = True,
    balanced: Annotated[
        bool, Option("--balanced", help="Give classes equal total weight.")
    ] = False,
    tol: Annotated[float, Option(help="The largest KKT violation to accept.")] = 1e-3,
    max_time: Annotated[float | None, Option(help="Stop after this many seconds.")] = None,
    cache_size: Annotated[float, Option(help="Megabytes for stored kernel values.")] = 200,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", help="Threads; by default, all cores.")
    ] = None,
) -> None:
    """Train a support vector classifier, and save it."""
    check_output(output, data)
    settings = {"kernel": kernel.value, "gamma": _gamma(gamma), "degree": degree, "coef0": coef0}

    from widemargin import SVC, save
    from widemargin.io.columns import from_indices
    from widemargin.io.file_model import FileModel
    from widemargin.io.libsvm_data import read_libsvm

    estimator = SVC(
        C=cost,
        class_weight="balanced" if balanced else None,
        tol=tol,
        max_time=max_time,
        cache_size=cache_size,
        n_jobs=jobs,
        verbose=sys.stderr.isatty(),
    ).set_params(**settings)
    X, y = read_libsvm(data)
    y = _class_labels(data, y)
    if not X.nnz:
        raise ValueError(f"{data}: the lines have labels but no index:value pairs")
    first_index = min(1, int(X.indices.min()))
    X = from_indices(X, first_index)
    began = time.perf_counter()
    model = FileModel(estimator, scale, first_index).fit(X, y)
    seconds = time.perf_counter() - began
    model.estimator_.set_params(verbose=False, n_jobs=None)  # the next machine may be larger
    save(model, output)
    print(
        f"{X.shape[0]:,} rows, {X.shape[1]:,} features ({'scaled' if scale else 'not scaled'}), "
        f"{len(model.classes_):,} classes"
    )
    print(describe_fit(model.estimator_, seconds))
    print(f"Saved {output}")
