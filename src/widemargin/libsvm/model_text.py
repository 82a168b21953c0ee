"""Reading and writing LIBSVM's model file."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.fitting.data import MAX_CLASSES
from widemargin.fitting.model import Model
from widemargin.io.files import StrPath, read_text, write_atomically
from widemargin.io.libsvm_data import format_rows, parse
from widemargin.io.scanner import MAX_INDEX
from widemargin.kernels.catalogue import KERNELS
from widemargin.kernels.function import KernelFunction
from widemargin.libsvm.model import MARKS, SVM_TYPES, LibsvmFile, serial_numbers

_NAMES = {kernel.libsvm[1]: kind for kind, kernel in KERNELS.items() if kernel.libsvm}
_FIELDS = (
    "svm_type kernel_type degree gamma coef0 nr_class total_sv "
    "rho label probA probB prob_density_marks nr_sv"
)
_END_OF_HEADER = re.compile(rb"(?<![^\r\n])[ \t]*SV[ \t]*(?![^\r\n])")


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.17g}" if value else "0" for value in values)


def write_model(file: LibsvmFile, path: StrPath) -> None:
    model = file.model
    function, classes, stored = model.function, len(model.classes), model.vectors is not None
    vectors = model.vectors if stored else sp.csr_array(model.support[:, None] + 1.0)
    fields: dict[str, Any] = {
        **{name: [getattr(function, name)] for name in function.record.parameters},
        "nr_class": [classes or 2],
        "total_sv": [len(model.support)],
        "rho": -model.intercepts,
        "label": model.classes,
        "probA": model.probA if classes else file.noise,
        "probB": model.probB,
        "prob_density_marks": file.marks,
        "nr_sv": model.counts[:classes],
    }
    header = [
        f"svm_type {file.svm_type}",
        f"kernel_type {next(name for name in _NAMES if _NAMES[name] == function.kind)}",
        *(
            f"{name} {_numbers(values)}".strip()
            for name, values in fields.items()
            if len(values) or name == "rho"
        ),
        "SV\n",
    ]
    # An empty format gives the shortest digits that read back exactly.
    number = "" if stored else ".0f"
    rows = format_rows(list(map(_numbers, model.coefficients.T.tolist())), vectors, number)
    write_atomically(path, ("\n".join(header) + rows).encode())


class _Header:
    """The fields before the support vectors, each checked as it is asked for."""

    def __init__(self, path: StrPath, text: bytes) -> None:
        self._path = path
        lines = (line.split() for line in text.decode(errors="replace").splitlines())
        self._fields = {words[0]: words[1:] for words in lines if words}
        for name in self._fields:
            if name not in _FIELDS.split():
                raise ValueError(f"{path}: unknown text in the model file: {name[:40]!r}")

    def word(self, name: str, choices: tuple[str, ...]) -> str:
        if len(words := self._fields.get(name, [])) != 1 or words[0] not in choices:
            raise ValueError(f"{self._path}: {name} must be one of {', '.join(choices)}")
        return words[0]

    def numbers(self, name: str, count: int, optional: bool = False) -> np.ndarray:
        if optional and name not in self._fields:
            return np.zeros(0)
        try:
            values = np.array(self._fields.get(name, []), np.float64)
        except ValueError:
            values = np.array([np.nan])
        if len(values) != count or not np.isfinite(values).all():
            raise ValueError(f"{self._path}: {name} must have {count} finite number(s)")
        return values

    def counts(self, name: str, count: int, least: int = 0, most: int = 2**31 - 1) -> np.ndarray:
        values = self.numbers(name, count)
        if ((values < least) | (values > most) | (values % 1 != 0)).any():
            raise ValueError(f"{self._path}: {name} must be whole, from {least} to {most:,}")
        return values.astype(np.intp)


def read_model(path: StrPath) -> LibsvmFile:
    text = read_text(path)
    end = _END_OF_HEADER.search(text)
    if end is None or b"svm_type" not in text[: end.start()]:
        raise ValueError(
            f"{path} is not a whole LIBSVM model file (for a model from `train`, use `predict`)"
        )
    header = _Header(path, text[: end.start()])
    svm_type = header.word("svm_type", SVM_TYPES)
    kind = _NAMES[header.word("kernel_type", tuple(_NAMES))]
    given = {name: float(header.numbers(name, 1)[0]) for name in KERNELS[kind].parameters}
    if given.get("gamma", 0) < 0:
        raise ValueError(f"{path}: gamma must not be negative")
    degree = int(header.counts("degree", 1)[0]) if "degree" in given else 3
    function = KernelFunction(kind, given.get("gamma", 0.0), degree, given.get("coef0", 0.0))

    classifies = svm_type.endswith("svc")
    classes = int(header.counts("nr_class", 1, *((1, MAX_CLASSES) if classifies else (2, 2)))[0])
    total, pairs = header.counts("total_sv", 1), classes * (classes - 1) // 2
    counts = header.counts("nr_sv", classes) if classifies else total
    first_line = len(text[: end.end()].splitlines())
    leading, vectors = parse(path, text[end.end() :], classes - 1, first_line)
    if leading.shape != (total[0], classes - 1) or counts.sum() != total[0]:
        raise ValueError(
            f"{path} is truncated or damaged: it should have {total[0]} lines of support "
            f"vectors, as many as nr_sv counts, each with {classes - 1} coefficient(s)"
        )
    if len(leading) and not text.endswith((b"\n", b"\r", b" ")):  # LIBSVM ends lines with both
        raise ValueError(f"{path} may be cut off in its last line; if it is whole, add a newline")
    vectors, support = sp.csr_array(vectors), np.arange(total[0])
    if kind == "precomputed":
        vectors, support = None, serial_numbers(vectors, MAX_INDEX) - 1
    labels = header.numbers("label", classes if classifies else 0)
    rho = header.numbers("rho", pairs)
    A, B = (header.numbers(name, pairs, optional=True) for name in ("probA", "probB"))
    model = Model(function, support, counts, np.ascontiguousarray(leading.T), -rho, vectors)
    if not classifies:
        return LibsvmFile(svm_type, model, A, header.numbers("prob_density_marks", MARKS, True))
    model = replace(model, classes=labels, has_weight=np.ones(classes, bool))
    return LibsvmFile(svm_type, replace(model, probA=A, probB=B) if len(A) and len(B) else model)
