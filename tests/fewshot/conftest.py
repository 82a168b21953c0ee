import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from widemargin.fewshot import Dataset


@pytest.fixture(scope="session")
def drawings():
    """Handwritten digits, 16 pixels a side: 24 of each."""
    digits = load_digits()
    pixels = (digits.images * 15).astype(np.uint8).repeat(2, 1).repeat(2, 2)
    rows = np.concatenate([np.flatnonzero(digits.target == c)[:24] for c in range(10)])
    return Dataset.from_arrays(pixels[rows, ..., None], digits.target[rows])


@pytest.fixture(scope="session")
def drawings_npz(drawings, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "digits.npz"
    np.savez(path, images=drawings.examples[..., 0], labels=drawings.labels)
    return path


@pytest.fixture
def write_folder(drawings, tmp_path):
    def write(name, classes, count):
        for label, folder in classes.items():
            (tmp_path / name / folder).mkdir(parents=True)
            for row in drawings.members[label][:count]:
                Image.fromarray(drawings.examples[row, ..., 0]).save(
                    tmp_path / name / folder / f"{row}.png"
                )
        return tmp_path / name

    return write
