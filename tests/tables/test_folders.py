import duckdb
import numpy as np
import pandas as pd
import pytest

from widemargin.tables import TableEncoder, read_table
from widemargin.tables.reading.parquet import ParquetFile


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    duckdb.from_df(pd.DataFrame(columns)).write_parquet(str(path))


def test_parts_come_in_order_with_their_columns_by_name(tmp_path):
    write(tmp_path / "part.10", b=["z"], a=[2.5])
    write(tmp_path / "part.2", a=[1, 2], b=["x", None])
    write(tmp_path / "_temporary" / "part.3", a=[9], b=["y"])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "notes.txt").write_text("hello")
    table = read_table(tmp_path)
    assert table["a"].tolist() == [1, 2, 2.5]
    assert table["b"].cat.codes.tolist() == [0, -1, 1]
    assert [*map(str, ParquetFile(tmp_path).others)] == ["notes.txt"]


def test_partitions_below_the_folder_are_columns(tmp_path):
    folder = tmp_path / "x=7" / "[all]"
    write(folder / "year=2023" / "city=S%C3%A3o%20Paulo" / "0", x=np.arange(3000))
    write(folder / "year=2023" / "city=empty" / "0", x=np.arange(0))
    write(folder / "year=2024" / "city=__HIVE_DEFAULT_PARTITION__" / "0", x=[5])
    write(folder / "year=2025" / "city=Rome" / "0", x=[6])
    table = read_table(folder)[-3:]
    assert table[["x", "year"]].to_numpy().tolist() == [[2999, 2023], [5, 2024], [6, 2025]]
    assert table["city"].to_numpy(object, na_value="").tolist() == ["São Paulo", "", "Rome"]
    file = ParquetFile(folder)
    parts = pd.concat(file.frames(1))
    assert parts["city"].equals(file.whole()["city"])
    assert parts.index.tolist() == [*range(1, 3003)]


@pytest.mark.parametrize(
    ("other", "message"),
    [("b", "only one of them has 'x', 'y'"), ("_delta_log/0", "Delta"), ("c.parquet", "damaged")],
)
def test_a_folder_that_is_not_one_table_is_refused(tmp_path, other, message):
    with pytest.raises(ValueError, match="has none"):
        read_table(tmp_path)
    write(tmp_path / "a", x=[1])
    write(tmp_path / other, y=[1])
    if message == "damaged":
        (tmp_path / other).write_bytes(b"")
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path)


@pytest.mark.parametrize("sparse", [False, True])
def test_blocks_and_threads_change_no_feature_and_no_input(monkeypatch, sparse):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.lognormal(size=(300, 7))).mask(random.random((300, 7)) < 0.1)
    X = X.assign(kind=random.choice([*"abc"], 300), day=pd.date_range("2020", periods=300))
    before, whole = X.copy(), TableEncoder(damp=True).fit(X).transform(X, sparse)
    for module in "columns", "features":
        monkeypatch.setattr(f"widemargin.tables.preparing.{module}.BLOCK_CELLS", 200)
    assert abs(TableEncoder(damp=True, n_jobs=3).fit(X).transform(X, sparse) - whole).max() < 1e-12
    pd.testing.assert_frame_equal(X, before)
