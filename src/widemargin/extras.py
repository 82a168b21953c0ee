"""The optional dependencies, and the error for one that is missing."""

from importlib.util import find_spec

_MODULES = {
    "bias": ("clarabel",),
    "cluster": ("distributed",),
    "cuda": ("torch", "triton"),
    "fewshot": ("torch", "PIL", "transformers", "sentence_transformers"),
    "onnx": ("onnx",),
    "plots": ("matplotlib", "jinja2"),
}


class MissingExtraError(ImportError):
    """A feature was used whose extra is not installed."""


def require(extra: str, *modules: str) -> None:
    """Check that an extra is installed, or just these `modules` of it. Nothing is imported."""
    for module in modules or _MODULES[extra]:
        if find_spec(module) is None:
            raise MissingExtraError(
                f"This needs {module}, from widemargin's {extra!r} extra. In a clone of "
                f'widemargin, run: pip install ".[{extra}]"'
            )
