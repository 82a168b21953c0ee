"""Run suites of the benchmark, and print Markdown tables. Linux only: it reads /proc."""

import argparse
import os
import re
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path

SUITES = {
    "short": "kernel.short",
    "untouched": "kernel.untouched",
    "fit": "kernel.fit",
    "embeddings": "embeddings.embeddings",
    "family": "kernel.family",
    "kernels": "kernels.kernels",
    "linear": "linear.linear",
    "linear-kernel": "linear.linear_kernel",
    "small": "small.small",
    "tools": "tools.tools",
    "large": "large.large",
    "cluster": "cluster.cluster",
    "search": "search.search",
    "cuda": "cuda.cuda",
    "tables": "tables.tables",
    "boosting": "boosting.boosting",
    "text": "text.text",
    "reading": "text.reading",
    "head": "fewshot.head",
    "step": "fewshot.step",
    "claims": "fewshot_claims.claims",
    "classifier": "fewshot_classifier.classifier",
    "stress": "stress.stress",
    "width": "width.width",
    "serving": "serving.serving",
    "bias": "bias.bias",
    "costs": "costs.rates",
}
_WITHOUT_SUITE = {
    "short",
    "untouched",
    "embeddings",
    "search",
    "small",
    "bias",
    "head",
    "step",
    "claims",
    "classifier",
    "stress",
    "width",
    "reading",
    "costs",
    "cuda",
}
_PACKAGES = "widemargin numba numpy scikit-learn scikit-learn-intelex liblinear-multicore"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the data folder")
    parser.add_argument("--cases", default="", help="names, with commas between; by default all")
    parser.add_argument("suites", nargs="*", default=["short"], help=f"any of {', '.join(SUITES)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    if not (arguments.data / "suite.json").exists() and set(arguments.suites) - _WITHOUT_SUITE:
        parser.error(f"{arguments.data} has no suite.json; see docs/benchmarks.md")

    processor = re.findall(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[0]
    versions = {found.name: found.version for found in distributions()}
    print(f"{processor}, {len(os.sched_getaffinity(0))} cores")
    print(", ".join(f"{name} {versions.get(name, 'absent')}" for name in _PACKAGES.split()))
    for suite in arguments.suites:
        module, function = SUITES[suite].split(".")
        getattr(import_module(f"benchmarks.{module}"), function)(
            arguments.data,
            lambda name: arguments.cases in ("", name) or name in arguments.cases.split(","),
        )


if __name__ == "__main__":
    main()
