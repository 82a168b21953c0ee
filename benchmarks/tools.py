"""The command-line tools, as whole processes, beside LIBSVM's own."""

import json
import lzma
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.timing import figure, least_time, print_header, print_mean, print_row

OURS = [sys.executable, "-m", "widemargin"]
_GUIDE = {"svmguide1": "-c 2 -g 2", "svmguide3": "-c 128 -g 0.125"}


def run(place, prefix, line):
    return subprocess.run(
        [*prefix, *line.split()], cwd=place, capture_output=True, text=True, check=True
    ).stdout


def timed(place, prefix, line):
    """The seconds of the better of two whole processes, and what it said."""
    said = []
    return least_time(lambda: said.append(run(place, prefix, line)), 2), said[0]


def _unpack(folder, name, place):
    (place / name).write_bytes(lzma.decompress((folder / "svm" / f"{name}.xz").read_bytes()))


def _guide(folder, place, wanted):
    """The table in Hsu, Chang and Lin's practical guide."""
    print_header("set", "raw, defaults", "scaled, defaults", "scaled, tuned")
    ours = partial(run, place, OURS)
    for name in filter(wanted, _GUIDE):
        for part, flag in (("train", "-s"), ("test", "-r")):
            _unpack(folder, f"{name}.{part}", place)
            (place / f"scaled.{part}").write_text(ours(f"svm-scale {flag} ranges {name}.{part}"))
        scores = []
        for data, options in ((name, ""), ("scaled", ""), ("scaled", _GUIDE[name])):
            ours(f"svm-train {options} {data}.train model")
            scores.append(re.search(r"[\d.]+%", ours(f"svm-predict {data}.test model out"))[0])
        print_row(name, *scores)


def tools(folder, wanted):
    if not shutil.which("svm-train"):
        sys.exit("This suite needs LIBSVM's svm-train, from Debian's libsvm-tools for example.")
    cases = json.loads((folder / "suite.json").read_text())["cases"]
    with tempfile.TemporaryDirectory() as name:
        place, ratios = Path(name), []
        _guide(folder, place, wanted)
        print_header("data", "widemargin, s", "LIBSVM, s", "ratio", "objectives")
        for case in cases:
            if case["name"] not in ("a9a", "w8a", "ijcnn1", "cod-rna") or not wanted(case["name"]):
                continue
            _unpack(folder, data := f"{case['data']}.train", place)
            if case["scale"]:
                (place / data).write_text(run(place, [], f"svm-scale {data}"))
            line = f"svm-train -m 2000 -c {case['C']} -g {case['gamma']} {data} model"
            times, said = zip(*(timed(place, prefix, line) for prefix in (OURS, [])), strict=True)
            ratios.append(times[1] / times[0])
            objectives = (re.search(r"obj = ([-\d.]+)", text)[1] for text in said)
            print_row(
                case["name"],
                *map(figure, times),
                f"{ratios[-1]:.1f}",
                " / ".join(f"{float(x):.7g}" for x in objectives),
            )
        if ratios:
            print_mean("svm-train, against LIBSVM", ratios)
