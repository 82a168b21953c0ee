"""`widemargin svm-train`, `svm-predict` and `svm-scale`, with LIBSVM's flags and result lines."""

import math
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from typer import Context, Exit

from widemargin.cli.common import check_output

_NOISE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)


class _Line:
    """A command line in LIBSVM's style: flags first, each with a fixed number of values."""

    def __init__(self, context: Context, arities: dict[str, int], files: range) -> None:
        words, self.flags = list(context.args), []
        while words and words[0].startswith("-"):
            flag = words.pop(0)
            arity = arities.get("-w" if flag.startswith("-w") else flag)
            if arity is None:
                raise ValueError(f"unknown option {flag}; see --help")
            self.flags.append((flag, words[:arity]))
            words = words[arity:]
        if len(words) not in files:
            print(context.get_help())
            raise Exit(1)
        self.paths, self.given = [Path(word) for word in words], dict(self.flags)

    @staticmethod
    def parse(
        flag: str, text: str, needs: str = "a number", holds: Callable[[float], Any] = math.isfinite
    ) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and holds(value)):
            raise ValueError(f"{flag} takes {needs}, not {text!r}")
        return value

    def number(self, flag: str, default: float, *rule: Any) -> float:
        return self.parse(flag, self.given[flag][0], *rule) if flag in self.given else default

    def whole(self, flag: str, default: int, least: int, most: int) -> int:
        needs = f"a whole number from {least} to {most}"
        return int(self.number(flag, default, needs, lambda x: least <= x <= most and x % 1 == 0))


def _labelled(path: Path) -> tuple[Any, Any]:
    from widemargin.io.libsvm_data import read_libsvm

    X, y = read_libsvm(path)
    if y is None:
        raise ValueError(f"{path}: the lines have no labels")
    return X, y


def _fit_of_regression(predictions: Any, y: Any) -> tuple[float, float]:
    """The mean squared error and the squared correlation."""
    a, b = predictions - predictions.mean(), y - y.mean()
    spread = float((a @ a) * (b @ b))
    return ((predictions - y) ** 2).mean(), (a @ b) ** 2 / spread if spread else math.nan


def svm_train(context: Context) -> None:
    """LIBSVM's svm-train: [options] DATA [MODEL]

    \b
    -s TYPE     0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
    -t KERNEL   0 linear, 1 polynomial, 2 RBF (default), 3 sigmoid, 4 precomputed
    -d DEGREE   default 3
    -g GAMMA    default 1 / the largest feature index
    -r COEF0    default 0
    -c C        default 1
    -n NU       default 0.5
    -p EPSILON  half-width of epsilon-SVR's tube; default 0.1
    -m MB       memory for stored kernel values; default 100
    -e TOL      default 0.001
    -h 0|1      shrinking; default 1
    -b 0|1      probability estimates; default 0
    -wLABEL X   multiply a class's C by X
    -v N        cross-validate on N folds, and write no model
    -q          print no progress
    """
    line = _Line(context, {f"-{flag}": 1 for flag in "stdgrcnpmehbwv"} | {"-q": 0}, range(1, 3))
    data, folds = line.paths[0], line.whole("-v", 0, 2, 2**31 - 1)
    output = line.paths[1] if len(line.paths) > 1 else Path(f"{data.name}.model")
    if not folds:
        check_output(output, data)

    from widemargin.fitting.kernel_session import Settings
    from widemargin.kernels.function import KernelFunction
    from widemargin.libsvm.model import KINDS, SVM_TYPES
    from widemargin.libsvm.model_text import write_model
    from widemargin.libsvm.training import FORMULATIONS, SvmTrain
    from widemargin.svm.parameters import NOT_NEGATIVE, RULES

    svm_type, (X, y) = SVM_TYPES[line.whole("-s", 0, 0, 4)], _labelled(data)
    formulation, needed = FORMULATIONS[svm_type]
    values = {  # as in LIBSVM, one that the formulation does not take may be any number
        name: line.number(flag, default, *(RULES[name] if name in needed else ()))
        for name, flag, default in (("C", "-c", 1.0), ("nu", "-n", 0.5), ("epsilon", "-p", 0.1))
    }
    function = KernelFunction(
        KINDS[line.whole("-t", 2, 0, max(KINDS))],
        line.number("-g", 0, *NOT_NEGATIVE) or 1 / max(1, X.shape[1] - 1),
        line.whole("-d", 3, 0, 2**31 - 1),
        line.number("-r", 0),
    )
    settings = Settings(
        line.number("-e", 1e-3, *RULES["tol"]),
        line.number("-m", 100, *RULES["cache_size"]),
        bool(line.whole("-h", 1, 0, 1)),
    )
    class_weights = [
        (line.parse("-w", flag[2:], "a label"), line.parse(flag, words[0], *NOT_NEGATIVE))
        for flag, words in line.flags
        if flag.startswith("-w")
    ]
    chosen, probability = formulation(*map(values.get, needed)), bool(line.whole("-b", 0, 0, 1))
    trainer = SvmTrain(X, y, svm_type, chosen, function, settings, probability, class_weights)
    with trainer.session:
        if folds and svm_type.endswith("svr"):
            error, correlation = _fit_of_regression(trainer.cross_validate(folds), y)
            print(f"Cross Validation Mean squared error = {error:g}")
            print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
        elif folds:
            right = (trainer.cross_validate(folds) == y).mean()
            print(f"Cross Validation Accuracy = {100 * right:g}%")
        else:
            file, description = trainer.train()
            write_model(file, output)
            if "-q" not in line.given:
                print(*description, sep="\n")
                if svm_type.endswith("svr") and probability:
                    print(f"{_NOISE} {file.noise[0]:g}")
    if advice := trainer.session.advice(trainer.formulation):
        warnings.warn(advice.replace("StandardScaler or MinMaxScaler", "svm-scale"), stacklevel=1)


def svm_predict(context: Context) -> None:
    """LIBSVM's svm-predict: [options] DATA MODEL OUTPUT

    \b
    -b 0|1  also write probabilities; default 0
    -q      print nothing
    """
    line = _Line(context, {"-b": 1, "-q": 0}, range(3, 4))
    (data, source, output), probability = line.paths, line.whole("-b", 0, 0, 1)
    check_output(output, data, source)

    from widemargin.io.files import write_atomically
    from widemargin.io.libsvm_data import read_libsvm
    from widemargin.libsvm.model_text import read_model

    file, (X, y), said = read_model(source), read_libsvm(data), []
    regression = file.svm_type.endswith("svr")
    if probability and not file.has_probabilities:
        raise ValueError(f"{source} does not support probability estimates; train it with -b 1")
    if file.has_probabilities and not probability:
        said.append("Model supports probability estimates, but disabled in prediction.")
    if probability and regression:
        said.append(f"{_NOISE}{file.noise[0]:g}")
    if probability and not regression:
        predictions, table = file.probabilities(X)
        labels = " ".join(f"{label:.0f}" for label in file.model.classes)
        lines = [f"labels {labels}" if labels else "label normal outlier"]
        for label, row in zip(predictions.tolist(), table.tolist(), strict=True):
            lines.append(" ".join([f"{label:.17g}", *(f"{p:g}" for p in row)]))
    else:
        predictions = file.predict(X)
        lines = [f"{value:.17g}" for value in predictions.tolist()]
    write_atomically(output, "\n".join([*lines, ""]).encode())
    if y is not None and regression:
        error, correlation = _fit_of_regression(predictions, y)
        said.append(f"Mean squared error = {error:g} (regression)")
        said.append(f"Squared correlation coefficient = {correlation:g} (regression)")
    elif y is not None:
        right = int((predictions == y).sum())
        said.append(f"Accuracy = {right / len(y) * 100:g}% ({right}/{len(y)}) (classification)")
    if said and "-q" not in line.given:
        print(*said, sep="\n")


def svm_scale(context: Context) -> None:
    """LIBSVM's svm-scale: [options] DATA

    \b
    -l LOWER        of the scaled features; default -1
    -u UPPER        default 1
    -y LOWER UPPER  scale the labels too
    -s FILE         save the ranges
    -r FILE         use saved ranges
    """
    line = _Line(context, {"-l": 1, "-u": 1, "-y": 2, "-s": 1, "-r": 1}, range(1, 2))
    [data], limits, y_limits = line.paths, (line.number("-l", -1), line.number("-u", 1)), None
    if "-y" in line.given:
        y_limits = line.parse("-y", line.given["-y"][0]), line.parse("-y", line.given["-y"][1])
    if any(pair and pair[0] >= pair[1] for pair in (limits, y_limits)):
        raise ValueError("inconsistent lower/upper specification")
    if "-s" in line.given:
        if "-r" in line.given:
            raise ValueError("cannot use -r and -s simultaneously")
        check_output(Path(line.given["-s"][0]), data)

    from widemargin.libsvm.scaling import measure, read_ranges, scaled_text, write_ranges

    X, y = _labelled(data)
    ranges = measure(X, y, limits, y_limits)
    if "-r" in line.given:
        saved = read_ranges(line.given["-r"][0])
        if unseen := sorted(set(ranges.indices.tolist()) - set(saved.indices.tolist())):
            warnings.warn(
                f"{len(unseen)} feature(s), from index {unseen[0]}, "
                "have no saved range and are left out",
                stacklevel=1,
            )
        ranges = saved._replace(y=saved.y or ranges.y)
    if "-s" in line.given:
        write_ranges(ranges, line.given["-s"][0])
    sys.stdout.writelines(scaled_text(X, y, ranges))
