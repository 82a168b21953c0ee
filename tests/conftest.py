import os
import shutil
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.preprocessing import scale

# Idle threads that spin would starve those of the other test process.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 2_000_000:  # seconds; `poll` takes no more
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "2000000"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
if not shutil.which("nvidia-smi"):  # Triton reads this when it is imported
    os.environ["TRITON_INTERPRET"] = "1"
# A job that a shell starts in the background ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def iris():
    return load_iris(return_X_y=True)


@pytest.fixture(scope="session")
def digits():
    X, y = load_digits(return_X_y=True)
    return X / 16, y


@pytest.fixture(scope="session")
def raw_cancer():
    return load_breast_cancer(return_X_y=True)


@pytest.fixture(scope="session")
def cancer(raw_cancer):
    return scale(raw_cancer[0]), raw_cancer[1]


@pytest.fixture(scope="session")
def rings():
    """Enough noisy rows for many blocks, shortlists and free variables; sorted by class."""
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 5))
    y = (np.sin(3 * np.linalg.norm(X[:, :3], axis=1)) + 0.4 * random.normal(size=6000) > 0) * 1
    return X[y.argsort()], np.sort(y)
