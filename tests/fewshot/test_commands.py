import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from widemargin.cli import main
from widemargin.fewshot import Trained


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs `widemargin fewshot ...`, checks its exit status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(["fewshot", *line.split(), *map(str, more)])
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run


@pytest.fixture(scope="module")
def learner(drawings_npz, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "svm.safetensors"
    with pytest.raises(SystemExit, match="0"):
        main(["fewshot", "train", str(drawings_npz), "--steps", "5", "-o", str(path)])
    assert list(path.parent.iterdir()) == [path]
    return path


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_learners_are_compared_on_the_same_episodes(run, learner, drawings_npz):
    run("train --method fomaml --steps 1", drawings_npz)
    shown = run(
        "evaluate --episodes 3 --plot f.png", learner, learner, "fomaml.safetensors", drawings_npz
    )
    header, first, second, third = shown.out.splitlines()[1:]
    assert header.split()[:6] == ["model", "1-shot", "5-shot", "R_FC", "R_HV", "moved"]
    assert "these are its test classes" in shown.err
    assert float(first.split()[4]) > 60
    assert second.split()[-6:] == ["0.00", "+/-", "0.00"] * 2
    assert third.split()[0] == "fomaml"
    assert Image.open("f.png").height > 1000
    shown = run(
        "evaluate --episodes 3 --head ridge --normalise --split all --turns", learner, drawings_npz
    )
    assert "trained on 5 of these classes" in shown.err
    assert "of 40 classes" in shown.out


def test_a_run_is_validated_logged_and_continued(run, drawings_npz):
    splits = {"train": [*"01234"], "val": [*"567"], "test": [*"89"]}
    Path("s.json").write_text(json.dumps(splits))
    common = "--splits s.json --steps 2 --log log.csv"
    shown = run(f"train {common} --validate-every 2 -C 0.5 --ridge 1 --learn C", drawings_npz)
    assert "Step 2:" in shown.out
    run(f"train {common} --from svm.safetensors -o more.safetensors", drawings_npz)
    logged = [(row["step"], bool(row["validation"])) for row in rows(Path("log.csv").read_text())]
    assert logged == [("1", False), ("2", True), ("3", False), ("4", False)]
    head = Trained.load("more.safetensors").learner.head
    assert head.ridge == 1
    assert 0 < abs(head.C.item() - 0.5) < 0.1
    shown = run("evaluate more.safetensors --splits s.json --ways 2 --episodes 2", drawings_npz)
    assert "of 3 classes (--split val)" in shown.out
    assert "C = 5 has no effect" in run("train -C 5 --steps 1", drawings_npz).err


def test_a_classifier_from_a_folder_holds_its_extractor(run, learner, write_folder):
    write_folder("few", {0: "=zero", 1: "één"}, 4)
    write_folder("more", {0: "=zero", 1: "één"}, 10)
    Path("copy").write_bytes(learner.read_bytes())
    assert "8 examples of 2 classes" in run("fit few -o m.wm --encoder copy --plot p.svg").out
    Path("copy").unlink()
    answers = rows(run("predict m.wm more few/één/24.png --proba").out)
    assert [row["prediction"] for row in answers] == ["'=zero"] * 10 + ["één"] * 11
    assert answers[-1]["probability"] == answers[-1]["P(één)"]
    assert "20 of 20" in run("evaluate m.wm more").out

    before = Path("m.wm").read_bytes()
    Path("few/één/broken.jpg").write_text("x")
    assert "broken.jpg cannot be read" in run("fit few -o m.wm --encoder", learner, status=1).err
    assert Path("m.wm").read_bytes() == before
    assert "also an input" in run("fit few -o few/één/24.png", status=1).err
    assert "also an input" in run("predict m.wm few -o few/één/24.png", status=1).err


def test_a_table_of_texts(run):
    Path("tickets.csv").write_text(
        "id;message;label\n1;My parcel has not arrived;delivery\n2;The courier lost it;delivery\n"
        "3;I forgot my password;account\n4;Please change my user name;account\n5;;account\n",
        encoding="utf-16",
    )
    assert "Left out 1 row" in run("fit tickets.csv -o m.wm").out
    Path("new.txt").write_text("where is my package?\n\nreset the password\n")
    answers = rows(run("predict m.wm new.txt tickets.csv", "=I can't log in").out)
    expected = "delivery,,account,delivery,delivery,account,account,,account"
    assert ",".join(row["prediction"] for row in answers) == expected
    assert answers[-1]["input"] == "'=I can't log in"
    assert "4 of 4" in run("evaluate m.wm tickets.csv").out
    assert "tikets.csv" in run("predict m.wm tikets.csv", status=1).err


def test_a_table_of_features_and_one_that_mixes_them_with_text(run, iris):
    lines = [
        f"{','.join(map(str, row))},seen on day {i},{'abc'[label]}"
        for i, (row, label) in enumerate(zip(*iris, strict=True))
    ]
    Path("few.csv").write_text("\n".join(["w,x,y,z,note,kind", *lines[::10]]))
    Path("all.csv").write_text("\n".join(["w,x,y,z,note,kind", *lines, "90,0,0,0,,c"]))
    assert "--text" in run("fit few.csv -o m.wm -t kind", status=1).err
    run("fit few.csv -o m.wm -t kind --ignore note --unknown odd")
    *answers, last = (row["prediction"] for row in rows(run("predict m.wm all.csv").out))
    assert np.mean(np.array(answers) == np.repeat(list("abc"), 50)) > 0.75
    assert last == "odd"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train DATA --method knn", "must be one of proto"),
        ("train DATA --method classical --strength 1", "no setting 'strength'"),
        ("train DATA --shots 30", "has 24 examples"),
        ("train DATA --device cuda:99", "needs an NVIDIA GPU"),
        ("train DATA --method maml --gamma 1", "no setting 'gamma'"),
        ("train DATA --from LEARNER --ways 3", "--from keeps"),
        ("train absent.npz", "absent.npz: No such file"),
        ("evaluate DATA DATA", "not a learner"),
        ("evaluate LEARNER DATA --ways 6", "need 6 classes"),
        ("evaluate LEARNER DATA --plot p.doc", "must end in"),
        ("predict LEARNER DATA", "not a widemargin model"),
    ],
)
def test_a_fault_gets_one_line(run, line, message, drawings_npz, learner):
    words = [{"DATA": drawings_npz, "LEARNER": learner}.get(word, word) for word in line.split()]
    error = run("", *words, status=1).err
    assert message in error
    assert error.count("\n") == 1
    assert not list(Path().iterdir())
