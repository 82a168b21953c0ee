"""How long `read_table` takes on a million rows."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import figure, print_header, print_row
from widemargin.tables import read_table


def _reading(path):
    """Generated rows of an id, a moment, a quoted city, two numbers and a class."""
    random, n = np.random.default_rng(0), 1_000_000
    columns = {
        "id": np.arange(n),
        "when": pd.to_datetime(random.integers(16 * 10**8, 17 * 10**8, n), unit="s"),
        "city": random.choice([f"city, {number}" for number in range(50)], n),
        "amount": random.lognormal(5, 1, n).round(2),
        "count": random.integers(100, size=n),
        "class": random.choice(["yes", "no"], n),
    }
    german = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}
    print_header("a million rows", "`read_table`, s")
    for name, style in (("plain", {}), ("German", german)):
        pd.DataFrame(columns).to_csv(path, index=False, **style)
        began = time.perf_counter()
        read_table(path)
        print_row(name, figure(time.perf_counter() - began))


def tables(folder, wanted):
    with tempfile.TemporaryDirectory() as name:
        _reading(Path(name) / "table")
