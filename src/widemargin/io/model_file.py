"""The model file: safetensors arrays, and JSON that says how they make up a model.

Loading builds only the classes listed here, from plain data. No code in a file is ever run.
"""

import inspect
import json
import math
import os
import zlib
from importlib import import_module
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

import widemargin
from widemargin.io.files import StrPath, write_atomically
from widemargin.kernels.layout import check_indices

FORMAT = 1

# The names are part of the format; the modules are free to change.
_CLASSES = {
    **dict.fromkeys(("SVC", "NuSVC", "BudgetSVC", "SVR", "NuSVR", "OneClassSVM"), "widemargin"),
    **dict.fromkeys(("LinearSVC", "LinearSVR", "SVCCV", "SVRCV"), "widemargin"),
    **dict.fromkeys(("LocalSVC", "LocalSVR", "LocalSVCCV", "LocalSVRCV"), "widemargin"),
    "FileModel": "widemargin.tables.preparing.file_model",
    "TableModel": "widemargin.tables.preparing.table_model",
    "TableEncoder": "widemargin.tables.preparing.encoder",
    "FewShotClassifier": "widemargin.fewshot.classifier",
    "Pipeline": "sklearn.pipeline",
    "MaxAbsScaler": "sklearn.preprocessing",
    "MinMaxScaler": "sklearn.preprocessing",
    "Normalizer": "sklearn.preprocessing",
    "RobustScaler": "sklearn.preprocessing",
    "StandardScaler": "sklearn.preprocessing",
}
_SPARSE = {"csr_array": sp.csr_array, "csr_matrix": sp.csr_matrix}

Arrays = dict[str, np.ndarray]


def _class(name: str) -> Any:
    return getattr(import_module(_CLASSES[name]), name)


class _NewerError(Exception):
    """A model uses a parameter that only a later version of its library has."""


def _build(name: str, parameters: dict[str, Any]) -> Any:
    """A later version saves parameters that this one lacks. Those that are off change nothing."""
    kind = _class(name)
    known = inspect.signature(kind).parameters
    for key, value in dict(parameters).items():
        if key not in known and value is not None and value is not False:
            library = "scikit-learn" if _CLASSES[name].startswith("sklearn") else "widemargin"
            raise _NewerError(
                f"has a {name} with {key}={value!r}, from a newer {library}. Upgrade {library} to "
                "load it."
            )
    return kind(**{key: parameters[key] for key in parameters if key in known})


def _is_learned(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _encode(value: Any, arrays: Arrays) -> Any:
    """JSON for `value`: itself if JSON has it, else a list of a tag and its parts."""

    def each(values: Any) -> list[Any]:
        return [_encode(part, arrays) for part in values]

    kind = type(value).__name__
    match value:
        case np.number() | np.bool_() | np.str_():
            return _encode(value.item(), arrays)
        case float() if not math.isfinite(value):
            return ["float", str(value)]
        case None | bool() | int() | float() | str():
            return value
        case os.PathLike():
            return os.fspath(value)
        case list() | tuple():
            return ["list" if isinstance(value, list) else "tuple", *each(value)]
        case dict():
            return ["dict", *each(value.items())]
        case np.ndarray() if value.dtype.kind in "biuf":
            arrays[key := str(len(arrays))] = np.array(value, order="C", copy=None)
            return ["array", key]
        case np.ndarray() if value.dtype.kind in "mM":
            return ["times", value.dtype.str, *each([value.view(np.int64)])]
        case np.ndarray() if value.ndim == 1:
            return ["items", "O" if value.dtype == object else "U", *each(value)]
        case np.random.RandomState():
            return ["random_state", *each(value.get_state())]
    if kind in _SPARSE:
        return [kind, *each((value.shape, value.data, value.indices, value.indptr))]
    if kind in _CLASSES and type(value) is _class(kind):
        learned = {name: part for name, part in vars(value).items() if _is_learned(name)}
        return ["model", kind, *each((value.get_params(deep=False), learned))]
    what = (
        "a function, such as a callable kernel"
        if callable(value)
        else f"a {type(value).__module__}.{kind}"
    )
    raise TypeError(
        f"A model file holds plain data only, and cannot hold {what}. Use skops.io.dump, which "
        "takes scikit-learn's other transformers too, or pickle."
    )


def _decode(node: Any, arrays: Arrays) -> Any:
    if not isinstance(node, list):
        return node
    match [node[0], *(_decode(part, arrays) for part in node[1:])]:
        case ["float", text]:
            return float(text)
        case ["list", *parts]:
            return parts
        case ["tuple", *parts]:
            return tuple(parts)
        case ["dict", *pairs]:
            return dict(pairs)
        case ["array", key]:
            return arrays[key]
        case ["times", dtype, ticks]:
            return ticks.view(dtype)
        case ["items", "O" | "U" as dtype, *parts]:
            return np.array(parts, dtype)
        case ["random_state", *state]:
            random = np.random.RandomState()
            random.set_state(tuple(state))
            return random
        case [kind, shape, *parts] if kind in _SPARSE:
            matrix = _SPARSE[kind](tuple(parts), shape=shape)
            check_indices(matrix)
            return matrix
        case ["model", kind, parameters, learned] if all(map(_is_learned, learned)):
            model = _build(kind, parameters)
            vars(model).update(learned)
            return model
    raise ValueError(f"unknown entry {node[0]!r}")


def _checksum(description: str, arrays: Arrays) -> str:
    checksum = zlib.crc32(description.encode())
    for key in sorted(arrays):
        checksum = zlib.crc32(arrays[key].reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"


def save(model: Any, path: StrPath) -> None:
    """Write a fitted model to a file that holds no code.

    Parameters
    ----------
    model : fitted estimator
        Any of widemargin's, alone or in a `Pipeline` with scikit-learn's scalers.
    path : str or path
        If writing fails, a file already there is left whole.

    Examples
    --------
    >>> from widemargin import SVC, load, save
    >>> save(SVC(C=3).fit([[0], [1]], ["no", "yes"]), "model.wm")
    >>> load("model.wm")
    SVC(C=3)
    """
    arrays: Arrays = {}
    description = json.dumps(_encode(model, arrays), allow_nan=False)
    check_is_fitted(model)
    metadata = {
        "widemargin_format": str(FORMAT),
        "written_by": widemargin.__version__,
        "model": description,
        "crc32": _checksum(description, arrays),
    }
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def load(path: StrPath) -> Any:
    """The model in a file. No code from the file is run.

    Parameters
    ----------
    path : str or path
        A file from `save`, `widemargin train` or `svm-train`. Any other raises `ValueError`.

    Examples
    --------
    >>> from widemargin import SVC, load, save
    >>> save(SVC().fit([[0], [1]], ["no", "yes"]), "model.wm")
    >>> load("model.wm").predict([[0.9]]).tolist()
    ['yes']
    """
    with open(path, "rb") as file:
        if not file.seekable():
            raise ValueError(f"{path} is a pipe; a model must be read from a file.")
        head = file.read(4096)
    if b"svm_type" in head[:64].replace(b"\0", b""):
        return widemargin.load_libsvm(path)
    try:
        with safetensors.safe_open(path, "numpy") as stored:
            metadata = stored.metadata() or {}
            version = metadata.get("widemargin_format", "")
            keys = stored.keys() if version == str(FORMAT) else []
            arrays = {key: stored.get_tensor(key) for key in keys}
    except (safetensors.SafetensorError, TypeError):
        if head[8:].startswith(b'{"__metadata__"'):
            raise ValueError(f"{path} is truncated or damaged, and cannot be loaded.") from None
        version = ""
    if version.isdecimal() and int(version) > FORMAT:
        raise ValueError(
            f"{path} has format {version}, from a newer widemargin; this one reads up to "
            f"{FORMAT}. Upgrade widemargin to load it."
        )
    if version != str(FORMAT):
        raise ValueError(f"{path} is not a widemargin model file.")
    try:
        if _checksum(metadata["model"], arrays) != metadata["crc32"]:
            raise ValueError("its checksum is wrong")
        return _decode(json.loads(metadata["model"]), arrays)
    except _NewerError as error:
        raise ValueError(f"{path} {error}") from None
    except KeyError as error:
        raise ValueError(
            f"{path} is damaged or from a newer widemargin: {error} is unknown."
        ) from None
    except (
        ValueError,
        TypeError,
        IndexError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ValueError(f"{path} is damaged: {error}.") from None
