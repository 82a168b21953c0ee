import pickle
import subprocess
import sys

import pytest
import sklearn.calibration
import sklearn.svm

import widemargin
from widemargin.cli import main

THEIRS = sklearn.svm.SVC
SCRIPT = """
import sys
import joblib
import library

def owner():
    import sklearn.svm
    return sklearn.svm.SVR.__module__.split(".")[0]

if __name__ == "__main__":
    workers = joblib.Parallel(n_jobs=2)(joblib.delayed(owner)() for _ in range(2))
    print(sys.argv[1:], library.SVC.__module__.split(".")[0], workers)
    raise ValueError("the script's own")
"""


@pytest.fixture
def patched():
    widemargin.patch_sklearn()
    yield
    widemargin.unpatch_sklearn()


def test_the_svm_package_has_the_names_of_scikit_learns():
    for name in sklearn.svm.__all__:
        assert getattr(widemargin.svm, name) is getattr(widemargin, name)


def test_the_patch_reaches_earlier_imports_and_is_undone(patched):
    widemargin.patch_sklearn()
    assert sklearn.svm.SVC is widemargin.SVC
    assert sklearn.calibration.LinearSVC is widemargin.LinearSVC
    widemargin.unpatch_sklearn()
    assert sklearn.svm.SVC is THEIRS
    assert sklearn.calibration.LinearSVC is sklearn.svm.LinearSVC is not widemargin.LinearSVC


def test_scikit_learns_own_estimators_still_pickle_and_convert(patched, iris):
    assert type(pickle.loads(pickle.dumps(THEIRS()))) is THEIRS
    assert type(widemargin.to_sklearn(sklearn.svm.SVC().fit(*iris))) is THEIRS


def test_run_patches_libraries_and_workers_and_leaves_arguments_and_errors_alone(tmp_path):
    (tmp_path / "library.py").write_text("from sklearn.svm import SVC")
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "widemargin", "run", tmp_path / "script.py", "--", "--help"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.stdout == "['--', '--help'] widemargin ['widemargin', 'widemargin']\n"
    assert run.returncode == 1
    assert run.stderr.endswith("ValueError: the script's own\n")


def test_run_takes_a_module(patched, tmp_path, monkeypatch, capsys):
    (tmp_path / "program.py").write_text("import sys; print(__name__, sys.argv[1:]); sys.exit(3)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with pytest.raises(SystemExit, match="3"):
        main(["run", "-m", "program", "-x", "1"])
    assert capsys.readouterr().out == "__main__ ['-x', '1']\n"
    with pytest.raises(SystemExit, match=r"absent\.py: No such file"):
        main(["run", "absent.py"])
