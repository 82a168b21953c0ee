"""The command line: parse, call the library, print.

Commands import the library when they run, so that `--help` is instant.
"""

import gc
import sys
import warnings
from typing import Annotated, Any

import typer

import widemargin
from widemargin.cli import fewshot
from widemargin.cli.bias import bias
from widemargin.cli.common import say
from widemargin.cli.demo import demo
from widemargin.cli.evaluate import evaluate
from widemargin.cli.export import export
from widemargin.cli.help import Command, Group
from widemargin.cli.info import info
from widemargin.cli.libsvm_tools import svm_predict, svm_scale, svm_train
from widemargin.cli.predict import predict
from widemargin.cli.run import run, run_program
from widemargin.cli.train import train
from widemargin.extras import MissingExtraError

app = typer.Typer(
    cls=Group,
    help=widemargin.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (train, predict, evaluate, info, export):
    app.command(cls=Command, rich_help_panel="From a table to a model")(command)
for tool in (run, svm_train, svm_predict, svm_scale):
    settings = {  # they read their own flags, of which -h is one
        "allow_extra_args": True,
        "ignore_unknown_options": True,
        "help_option_names": ["--help"],
    }
    app.command(context_settings=settings, rich_help_panel="In place of other tools")(tool)
for other in (demo, bias):
    app.command(cls=Command, rich_help_panel="More")(other)
app.add_typer(fewshot.app, name="fewshot", rich_help_panel="More")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"widemargin {widemargin.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _say(kind: str, message: Any) -> None:
    say(f"widemargin: {kind}: {' '.join(str(message).split())}", sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A fault in the input ends it with one line and exit status 1."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            app(arguments, prog_name="widemargin")
        except OSError as error:
            _say("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        except (ValueError, MissingExtraError) as error:
            _say("error", error)
        except MemoryError:
            _say("error", "there is not enough memory")
        sys.exit(1)


def console() -> None:
    """As a process. Sweeping the libraries' many objects for cycles would be a tenth of a run."""
    if sys.argv[1:2] == ["run"] and sys.argv[2:3] != ["--help"]:
        run_program(sys.argv[2:])  # its arguments, warnings and errors are its own
        return
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        if "triton" not in sys.modules:  # it would report its frozen objects as leaks
            gc.freeze()
