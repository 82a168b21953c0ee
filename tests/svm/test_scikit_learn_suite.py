import re
import subprocess
import sys
from pathlib import Path


def test_scikit_learns_own_svm_tests_pass_with_our_estimators():
    modules = ["sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"]
    options = ["-p", "tests.svm.swap", "-q", "--tb=short", "-o", "filterwarnings=", "--pyargs"]
    command = [sys.executable, "-m", "pytest", *options, *modules]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:]
    assert int(re.findall(r"(\d+) passed", run.stdout)[-1]) > 200
