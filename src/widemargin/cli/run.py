"""`widemargin run`"""

import runpy
import sys
from pathlib import Path

import typer

_USAGE = "usage: widemargin run (SCRIPT | -m MODULE) [ARGUMENTS]"


def run_program(arguments: list[str]) -> None:
    """As `python` would run it, but with scikit-learn patched."""
    is_module = arguments[:1] == ["-m"]
    if not (arguments := arguments[is_module:]) or arguments[0].startswith("-"):
        sys.exit(_USAGE)
    program = arguments[0]
    if not (is_module or Path(program).exists()):
        sys.exit(f"widemargin: error: {program}: No such file or directory")

    from widemargin import patch_sklearn

    patch_sklearn()
    sys.argv = arguments
    if not sys.flags.safe_path:
        sys.path[0] = str(Path.cwd() if is_module else Path(program).resolve().parent)
    if is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program, run_name="__main__")


def run(context: typer.Context) -> None:
    """Run a Python program with widemargin behind sklearn.svm.

    As in `widemargin run script.py ARGUMENTS`, or `widemargin run -m module ARGUMENTS`.
    """
    run_program(context.args)
