"""Files that released versions wrote. Never regenerate them; add a folder for a new format."""

import json
from pathlib import Path

import numpy as np
import pytest

from widemargin import load

FILES = sorted((Path(__file__).parent / "formats").glob("*/*.wm"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_an_old_file_predicts_as_it_did_when_written(path, iris):
    model, recorded = load(path), json.loads((path.parent / "outputs.json").read_text())
    for method, expected in recorded[path.stem].items():
        np.testing.assert_allclose(getattr(model, method)(iris[0][7::25]), expected, atol=1e-9)
