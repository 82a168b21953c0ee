import pandas as pd
import pytest

from widemargin.tables import read_table


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as a table; returns lists by column, with None for a gap."""

    def read(data, **options):
        (tmp_path / "data").write_bytes(data.encode() if isinstance(data, str) else data)
        frame = read_table(tmp_path / "data", **options)
        return {name: [None if pd.isna(x) else x for x in column] for name, column in frame.items()}

    return read
