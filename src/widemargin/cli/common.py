"""What the commands share."""

import csv
import errno
import io
import math
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

_FORMULA = re.compile(r"[\t\r]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
_HARMLESS = re.compile(r"[-+](\d*\.?\d+([eE][-+]?\d+)?)?")


def _is_within(output: Path, source: Path) -> bool:
    """Whether the file is that input, or one of the parts of a folder of Parquet."""
    if source.is_dir():
        from widemargin.tables.reading.folder import is_parquet

        return source.resolve() in output.resolve().parents and is_parquet(output)
    return output.samefile(source)


def check_output(output: Path, *inputs: Path) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy an input."""
    if output.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(output))
    if not output.parent.is_dir():
        raise ValueError(f"{output}: the folder {output.parent} does not exist")
    for source in inputs:
        if output.is_file() and source.exists() and _is_within(output, source):
            raise ValueError(f"{output} is also an input; choose another name for the output")


def _cell(value: Any) -> Any:
    if isinstance(value, str) and _FORMULA.match(value) and not _HARMLESS.fullmatch(value):
        return f"'{value}"
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e16
    return int(value) if is_whole else value


def write_csv(output: Path | None, header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> None:
    """Write UTF-8 as the rows come, to a file that appears only when complete, or to stdout.

    Text that a spreadsheet would run as a formula gets an apostrophe, which keeps it text.
    """
    from widemargin.io.files import replacing

    lines = chain([header], rows)
    sys.stdout.flush()
    with nullcontext(sys.stdout.buffer) if output is None else replacing(output) as file:
        while batch := list(islice(lines, 4096)):
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in batch)
            file.write(text.getvalue().encode())
        file.flush()


def say(text: str, stream: TextIO | None = None) -> None:
    """Print users' text, whatever the terminal's encoding can show of it.

    If nobody reads on, as after `| head -1`, the command still finishes its work.
    """
    if (stream := stream or sys.stdout) is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)


def say_table(rows: Iterable[Iterable[Any]]) -> None:
    texts = [[str(cell) for cell in row] for row in rows]
    widths = [min(32, max(map(_width, column))) for column in zip(*texts, strict=True)]
    for row in texts:
        cells = (cell + " " * (room - _width(cell)) for cell, room in zip(row, widths, strict=True))
        say(f"  {'  '.join(cells)}".rstrip())


def say_estimates(estimates: Iterable[Any]) -> None:
    for method, scores, _ in estimates:
        say(f"Estimated on {method}:")
        say_table([score] for score in scores)


def progress(batches: Iterable[Any]) -> Iterator[Any]:
    """The batches, with a count of their rows on a terminal once the work proves long."""
    from tqdm import tqdm

    with tqdm(unit=" rows", unit_scale=True, delay=1, leave=False, disable=None) as bar:
        for batch in batches:
            yield batch
            bar.update(batch.X.shape[0])


def load_model(path: Path, jobs: int | None = None, device: str = "cpu") -> Any:
    from widemargin import load
    from widemargin.cuda import find_gpu
    from widemargin.svm.parameters import RULES, check_values
    from widemargin.tables.training.margins import inner_estimator

    model = load(path)
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which cannot predict")
    estimator, wanted = inner_estimator(model), {"n_jobs": jobs, "device": device}
    check_values(type(estimator).__name__, wanted, RULES)
    if device != "cpu":
        find_gpu(device)  # a fitted model would fall back to the CPU without a word
    estimator.set_params(**{name: wanted[name] for name in wanted.keys() & estimator.get_params()})
    if hasattr(model, "encoder_"):
        model.encoder_.set_params(n_jobs=jobs)
    return model


def describe_certificate(estimator: Any) -> str:
    if math.isnan(estimator.duality_gap_):
        return "NOT certified: no time was left for that"
    if hasattr(estimator, "relative_gap_"):
        verdict = "certified" if estimator.relative_gap_ <= estimator.tol else "NOT converged"
        return f"{verdict}: relative gap {estimator.relative_gap_:.2g} (tol {estimator.tol:g})"
    verdict = "NOT converged" if estimator.fit_status_ else "certified"
    return (
        f"{verdict}: KKT violation {estimator.kkt_violation_:.2g} (tol {estimator.tol:g}), "
        f"duality gap {estimator.duality_gap_:.2g}"
    )


def describe_fit(estimator: Any, seconds: float) -> str:
    vectors = "A linear model"
    if hasattr(estimator, "support_"):
        vectors = f"{len(estimator.support_):,} support vectors"
    if hasattr(estimator, "n_cells_"):
        vectors += f" of {estimator.n_cells_:,} cell{'s' * (estimator.n_cells_ > 1)}"
    return f"{vectors} in {seconds:.3f} s; {describe_certificate(estimator)}"


def describe_accuracy(correct: int, total: int) -> str:
    return f"Accuracy: {correct / total:.2%} ({correct:,} of {total:,})"
