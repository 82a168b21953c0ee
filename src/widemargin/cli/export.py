"""`widemargin export`"""

from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import widemargin
from widemargin.cli import options
from widemargin.cli.common import check_output, load_model, say, say_table

_LIBSVM_ENDINGS = ".model", ".libsvm", ".svm", ".txt"
_MOST_LISTED = 50  # inputs
_UNCHECKED = "unchecked: the check needs onnxruntime, which the 'onnx' extra has on Python 3.14"


class Format(StrEnum):
    ONNX = "onnx"
    LIBSVM = "libsvm"


def _write_onnx(model: Any, output: Path) -> None:
    graph = widemargin.to_onnx(model, output).graph
    from onnx import TensorProto

    for title, values in (("Inputs", graph.input), ("Outputs", graph.output)):
        say(f"{title}:" if len(values) <= _MOST_LISTED else f"{title}, of {len(values):,}:")
        say_table(
            (
                value.name,
                TensorProto.DataType.Name((kind := value.type.tensor_type).elem_type).lower(),
                f"[{', '.join(axis.dim_param or str(axis.dim_value) for axis in kind.shape.dim)}]",
                value.doc_string,
            )
            for value in values[:_MOST_LISTED]
        )
    say(f"Saved {output}, {'checked in ONNX Runtime' if find_spec('onnxruntime') else _UNCHECKED}")


def _write_libsvm(model: Any, source: Path, output: Path) -> None:
    from widemargin.export.libsvm_files import export_libsvm

    check_output(ranges := output.with_name(f"{output.name}.range"), source)
    if export_libsvm(model, output, ranges):
        say(f"Saved {output} and {ranges}; scale new data with: svm-scale -r {ranges} DATA")
    else:
        say(f"Saved {output}; new data needs no scaling")


def export(
    model: options.ModelPath,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default, the model's name with .onnx.")
    ] = None,
    form: Annotated[
        Format | None,
        Option("--format", help="By default ONNX, unless the output's name ends as in NAME.model."),
    ] = None,
) -> None:
    """Write a model, with its preparation, for ONNX Runtime or LIBSVM."""
    output = output or model.with_suffix(".model" if form is Format.LIBSVM else ".onnx")
    check_output(output, model)
    if form is Format.LIBSVM or (form is None and output.suffix in _LIBSVM_ENDINGS):
        _write_libsvm(load_model(model), model, output)
    else:
        _write_onnx(load_model(model), output)
