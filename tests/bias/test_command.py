"""`widemargin bias`, and its pictures."""

import base64
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.lines import AxLine

from widemargin.bias import GradientDescent, example, trace
from widemargin.cli import main
from widemargin.cli.bias_inputs import OPTIMIZERS, _split
from widemargin.plots import bias as pictures


@pytest.fixture
def bias(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as ending:
            main(["bias", *shlex.split(line)])
        return ending.value.code, *capsys.readouterr()

    return run


def test_the_table_of_the_six_points(bias):
    status, out, _ = bias("six-points --optimizer gd:lr=0.5 --optimizer flow:lr=0.5")
    assert status == 0
    assert re.search(r"1,000,000 .* 9\.397304 +1\.273875 .* 2\.542486\n", out)
    assert re.search(r"1e\+100 .* 0\.1306283\n", out)


def test_the_playground_ends_at_the_line_and_the_margin_of_its_lesson(bias):
    status, out, _ = bias("playground --optimizer flow --optimizer sign --steps 1e6")
    words = " ".join(out.split())
    assert status == 0
    assert "has a margin of 1.5, with its line at 5.5" in words
    assert words.count("is the line at 5.5, at a distance of 1.5 from") == 2
    for row in re.findall(r"1,000,000 .*", out):
        *_, distance, _, _, line = map(float, row.split()[1:])
        assert 1.4 < distance == pytest.approx(line - 4)


def test_an_intercept_that_counts_in_the_norm_is_told_from_the_svms(bias):
    """Far from the origin, the boundary tilts to save intercept. The SVM's is x + y = 21."""
    Path("far").write_text("+1 1:12 2:10\n-1 1:11 2:9\n")
    words = " ".join(bias("far --no-scale --optimizer gd --steps 10")[1].split())
    assert "is free, has a margin of 0.7071068" in words
    assert 0 < float(re.search(r"at a distance of (\S+)", words)[1]) < 0.2


def test_every_named_optimiser_separates_four_classes(bias):
    names = " ".join(f"--optimizer {name}" for name in OPTIMIZERS)
    status, out, _ = bias(f"four-classes --steps 2e4 --norm 1.5 {names}")
    header, *rows = (line.split() for line in out.split("last step\n")[1].splitlines())
    assert status == 0
    assert set(header) == {"l1", "l2", "linf", "spectral", "l3", "l1.5"}
    assert [row[0] for row in rows] == list(OPTIMIZERS)
    assert all(0 < float(share) <= 1 for row in rows for share in row[1:])


def test_a_table_with_held_out_rows_and_a_report_in_which_text_stays_text(bias, wide):
    X, y = wide(3, rows=15)
    names = np.array(["<script>", "$x^$", "_c"])[y]
    lines = [[*(f"f{j}" for j in range(12)), "kind"], *np.column_stack([X.round(3), names])]
    Path("<b>.csv").write_text("\n".join(map(",".join, lines)))
    status, out, _ = bias(
        "<b>.csv -t kind --holdout 0.2 --steps 1000 --optimizer gd --report r.html"
    )
    assert status == 0
    assert "12 rows, 12 features, 3 classes; an intercept" in out
    assert "test_accuracy" in out
    page = Path("r.html").read_text()
    images = [base64.b64decode(data).decode() for data in re.findall(r"base64,([^\"]+)", page)]
    assert len(images) == 4
    assert "&lt;b&gt;.csv" in page
    assert "<script" not in page + "".join(images)
    assert sum(f"class {name}" in images[-1] for name in ["&lt;script&gt;", "$x^$", "_c"]) == 2


def test_held_out_rows_do_not_steer_the_scaling(bias):
    rows = [f"{i / 10 + 3 * (i % 2)},{'ab'[i % 2]}" for i in range(12)]
    out = _split(np.arange(12) % 2, 0.25)[1][0]
    firsts = []
    for value in (rows[out], f"7.5,{'ab'[out % 2]}"):
        Path("data.csv").write_text("\n".join(["x,kind", *rows[:out], value, *rows[out + 1 :]]))
        printed = bias("data.csv -t kind --holdout 0.25 --optimizer gd --steps 1")[1]
        firsts.append(re.search(r"has a margin of .*", printed)[0])
    assert firsts[0] == firsts[1]


def test_libsvm_text_as_it_stands(bias):
    Path("two").write_text("+1 1:2 2:1\n-1 1:-3 2:-3\n")
    status, out, _ = bias("two --no-scale --no-intercept --steps 10")
    assert status == 0
    assert re.findall(r"widest\s+(\w+)\s+margin\s+is\s+([\d.]+)\.", out) == [
        ("l2", "2.236068"),
        ("linf", "3"),
        ("l1", "2"),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seven-points", "neither a file nor an example (six-points"),
        ("six-points --optimizer newton", "no optimiser 'newton'"),
        ("six-points --optimizer gd:eps=0", "no setting 'eps'"),
        ("six-points --optimizer gd:lr=fast", "'lr' parameter of GradientDescent must be"),
        ("six-points --optimizer gd:nesterov,lr", "'lr' parameter"),
        ("six-points --steps 1e100", "Gradient flow reaches"),
        ("six-points --norm 0.5", "norm must be"),
        ("six-points --holdout 1", "--holdout must be"),
        ("six-points --report nowhere/r.html", "does not exist"),
        ("six-points --hidden 8", "--hidden does not apply to --model linear"),
        ("low-rank --optimizer gd", "--optimizer does not apply to --model factors"),
        ("low-rank --model linear", "no example for --model linear"),
        ("moons --hidden 0", "'hidden' parameter"),
        ("moons --optimizer flow --steps 9", "flow is for linear models"),
        ("data --model factors", "a matrix is numbers between commas"),
        ("data --report data", "is also an input"),
    ],
)
def test_faults_get_one_line(bias, line, message):
    Path("data").write_text("1 1:1\n2 1:2\n")
    status, _, error = bias(line)
    assert (status, error.count("\n")) == (1, 1)
    assert message in error
    assert Path("data").read_text() == "1 1:1\n2 1:2\n"


@pytest.mark.parametrize("intercept", [False, True])
def test_the_lines_drawn_are_the_boundaries(intercept):
    path = trace(*example("six-points")[:2], GradientDescent(), 1000, intercept=intercept)
    ax = pictures.turning(path, Figure().subplots())
    ends = [[line.get_xy1(), line.get_xy2()] for line in ax.lines if isinstance(line, AxLine)]
    weights = [*path.weights[np.isin(path.steps, [1, 10, 100, 1000])], *[path.best.weights] * 3]
    for points, w, level in zip(ends, weights, [0, 0, 0, 0, -1, 0, 1], strict=True):
        assert np.array(points) @ w[:2] + w[-1] * intercept == pytest.approx(level, abs=1e-9)


@pytest.mark.parametrize(
    ("line", "figures", "words"),
    [
        ("overlap --steps 1000", 1, "the loss has a minimum, 0.4276928"),
        ("moons --steps 100", 2, "homogeneous of degree 3"),
        ("few-rows --steps 100", 1, "Predicted limit: the minimum-norm solution"),
        ("matrix --model symmetric-factors --start 1e-12", 1, "is 12. No limit"),
    ],
)
def test_the_other_models_and_data_with_no_margin(bias, line, figures, words):
    Path("matrix").write_text(",,1,3\n,,3,?\n,,,\n,,,\n")
    status, out, error = bias(f"{line} --report r.html")
    page = Path("r.html").read_text()
    assert (status, error, page.count("base64,")) == (0, "", figures)
    assert words in " ".join(out.split())
    assert words in page
