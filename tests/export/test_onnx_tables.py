"""Table models in ONNX Runtime, with their preparation."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.pipeline import make_pipeline

import widemargin
from widemargin import SVC, SVR, LinearSVR
from widemargin.cli import main
from widemargin.export.onnx.columns import DTYPES, table_inputs
from widemargin.export.onnx.graph import Graph
from widemargin.tables.preparing.encoder import KINDS, SET_ASIDE, TableEncoder
from widemargin.tables.preparing.table_model import TableModel

ROWS = 120
TOWNS = ["New York", "Zürich", "St. Paul's", "straße", "서울", "7", "0.5", "-20", "Inc.", ""]
GENES = ["Aa", "aa", "AA", "038", "38", "Na"]
WORDS = ["late", "Parcel", "café", "ΟΔΟΣ", "東京", "no.", "12", "😀", "서울"]
ODD = ["\t", "  ", "\xa0", ".", "0", "+", "\u200b", "\x1b[31m", "\u0301", "N/A", "null", "?", "-77"]
ODD += ["NEW", "york", "Zu\u0308rich", "\uff17", "STRASSE", "st. paul\u2019s", "\u1109\u1165울"]


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    seconds = random.integers(0, 10**8, ROWS).astype("timedelta64[s]")
    frame = pd.DataFrame(
        {
            "income": random.lognormal(sigma=2.5, size=ROWS),
            "prediction": np.where(np.arange(ROWS) % 20, random.normal(size=ROWS), -9999),
            "seen": np.datetime64("2020-01-01") + seconds,
            "born": np.datetime64("1990-01-01") + random.integers(0, 30, ROWS),
            "town": random.choice(TOWNS, ROWS),
            "note": [" ".join(random.choice(WORDS, random.integers(6))) for _ in range(ROWS)],
            "gene": random.choice(GENES, ROWS),
        }
    )
    frame.loc[::17, ["income", "seen"]] = None
    frame.loc[5, "income"], frame.loc[6, "prediction"] = -77, 1e7
    return frame


def make_encoder(**settings):
    kinds = {"note": "prose", "town": "text", "gene": "text"}
    return TableEncoder(kinds=kinds, habits={"missing": ["-77"]}, damp=True, **settings)


def as_inputs(frame):
    def as_input(column):
        if column.dtype.kind == "M":
            return (column - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        return column.to_numpy(float if column.dtype.kind in "if" else object)

    names = {"prediction": "prediction (input)"}
    return {names.get(name, name): as_input(frame[name]) for name in frame}


@pytest.fixture(scope="module")
def features(table):
    encoder, g = make_encoder().fit(table), Graph()
    rows, make = table_inputs(g, encoder)
    graph = g.model({"features": (make(g.Range(0, rows, 1)), float, (encoder.maker.width,))}, {})
    return encoder, onnxruntime.InferenceSession(graph.SerializeToString())


def test_every_kind_of_column_has_an_input(features):
    assert set(DTYPES) == set(KINDS) - set(SET_ASIDE)
    assert {plan["kind"] for plan in features[0].plans_} == set(DTYPES)


@given(st.lists(st.lists(st.sampled_from(TOWNS + GENES + WORDS + ODD), max_size=3), min_size=20))
def test_any_spelling_gets_the_encoders_features(table, features, spellings):
    texts = ["".join(parts) for parts in spellings][:ROWS]
    frame, (encoder, session) = (
        table[: len(texts)].assign(town=texts, note=texts, gene=texts),
        features,
    )
    [found] = session.run(None, as_inputs(frame))
    np.testing.assert_allclose(found, encoder.transform(frame, sparse=False), atol=1e-9)


def test_classes_quantities_and_pipelines(table, exported):
    y, inputs = np.where(table["town"] < "A", "low", table["gene"].str[0]), as_inputs(table)
    classifier = SVC(probability=True, class_weight="balanced")
    session = exported(
        TableModel(classifier, make_encoder(), ranks=True).fit(table, y), table, inputs
    )
    assert session.run(None, as_inputs(table[:0]))[1].shape == (0, len(set(y)))
    with pytest.raises(Exception, match="the columns differ in length"):
        session.run(None, inputs | {"town": inputs["town"][:5]})
    with pytest.raises(Exception, match="a number is infinite"):
        session.run(None, inputs | {"income": inputs["income"] * np.inf})
    quantity = 1000 + table["note"].str.len()
    exported(TableModel(SVR(), make_encoder(elapsed=False)).fit(table, quantity), table, inputs)
    exported(make_pipeline(make_encoder(), LinearSVR()).fit(table, quantity - 1000), table, inputs)


def test_from_a_file_to_a_runtime(table, tmp_path, capsys):
    frame = table.drop(columns=["note", "prediction"])
    frame.assign(answer=frame["gene"] < "A").to_csv(tmp_path / "data.csv", index=False)
    train = ["train", tmp_path / "data.csv", "-t", "answer", "-C", "1", "-o", tmp_path / "m.wm"]
    for arguments in (train, ["export", tmp_path / "m.wm"]):
        with pytest.raises(SystemExit, match="0"):
            main([*map(str, arguments)])
    assert "seconds since 1970" in capsys.readouterr().out
    session, inputs = onnxruntime.InferenceSession(tmp_path / "m.onnx"), as_inputs(frame)
    found, _ = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
    assert found.tolist() == widemargin.load(tmp_path / "m.wm").predict(frame).tolist()
