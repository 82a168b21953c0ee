import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from widemargin import SVC, load, save
from widemargin.tables import TableEncoder, TableModel, read_table
from widemargin.tables.preparing.prose import Vectoriser, learn_terms, tokens
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.training.data import ColumnRoles, load_data

WORDS = [a + b + c for a in "bdklmr" for b in ("an", "ol", "iv") for c in "aeo"]


def phrases(rows, length, words=WORDS, joint=" "):
    return [*map(joint.join, np.random.default_rng(0).choice(words, (rows, length)))]


def kinds(frame, **given):
    return [plan["kind"] for plan in TableEncoder(kinds=given).fit(frame).plans_]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.text("abAß!語 ", max_size=12), min_size=1, max_size=12))
def test_the_features_are_those_of_scikit_learn(texts):
    texts, new = ["ab a", "ab b", *texts], ["", "zz", "B ab, ab"]
    plan = learn_terms(texts)
    shared = {"min_df": 2, "sublinear_tf": True, "preprocessor": lambda t: " ".join(tokens(t))}
    peers = {
        "words": TfidfVectorizer(token_pattern=r"\S+", ngram_range=(1, 2), **shared),
        "pieces": TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), **shared),
    }
    blocks = []
    for sort, peer in peers.items():
        assert set(peer.fit(texts).vocabulary_) == set(plan[sort])
        blocks.append(peer.transform(texts + new)[:, [peer.vocabulary_[t] for t in plan[sort]]])
    expected = sp.hstack(blocks).toarray() / np.sqrt(2)
    np.testing.assert_allclose(Vectoriser(plan)(texts + new).toarray(), expected)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", phrases(200, 3), "prose"),
        ("x", phrases(90, 6, WORDS[:9]), "prose"),
        ("subject", phrases(150, 4) * 2, "prose"),
        ("title", [text.title() for text in phrases(200, 3)], "prose"),
        ("name", phrases(200, 9), "prose"),
        ("x", phrases(200, 12, [chr(0x4E00 + j) for j in range(40)], ""), "prose"),
        ("x", phrases(200, 3, [chr(0x4E00 + j) for j in range(40)], ""), "unused"),
        ("x", [text.title() for text in phrases(200, 3)], "unused"),
        ("full_name", phrases(200, 2), "unused"),
        ("x", phrases(200, 3, joint="-"), "unused"),
        ("note", [f"scan number {j} of the batch taken in the lab" for j in range(200)], "unused"),
        ("x", phrases(20, 8) * 10, "text"),
    ],
)
def test_free_text_is_told_from_names_codes_and_categories(name, cells, kind):
    frame = pd.DataFrame({name: cells, "size": np.sin(np.arange(len(cells)))})
    assert kinds(frame) == [kind, "number"]
    assert kinds(frame, **{name: "prose"}) == ["prose", "number"]


def test_text_counts_beside_other_columns_and_survives_saving(tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"a": random.choice([-1, 1], 400), "says": phrases(400, 4), "b": "u"})
    X.loc[::2, "says"] += " Awful!"
    X.loc[1::20, ["says", "b"]] = None, "v"
    y = (X.index % 2 == 0) & (X["a"] > 0)
    model = TableModel(SVC(kernel="linear", C=10)).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.97
    encoder = model.encoder_
    features, names = encoder.transform(X[:2], sparse=False), encoder.get_feature_names_out()
    assert (features[:, names == "says: awful"].ravel() > 0).tolist() == [True, False]
    np.testing.assert_allclose(
        np.square(features[:, encoder.feature_columns() == 1]).sum(1), [1, 0]
    )
    assert encoder.feature_kinds()[[0, 1, -1]].tolist() == ["number", "prose", "category"]
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").decision_function(X), model.decision_function(X)
    )


def test_repeated_sentences_stay_together_and_are_still_a_feature(tmp_path):
    frame = pd.DataFrame({"x": phrases(120, 7) * 3, "label": [*"ab" * 60] * 3})
    frame.to_csv(tmp_path / "data", index=False)
    data = load_data(tmp_path / "data", ColumnRoles(), None, True, ReadOptions())
    assert len(set(data.groups)) == 120
    assert data.model.fit_features(data.X).shape[1] > 120


def test_a_category_with_a_long_tail_of_values_counts():
    shops = np.r_[np.arange(1200).repeat(4), np.arange(1200, 6000)]
    X, y = pd.DataFrame({"shop": [f"s{j}" for j in shops]}), shops % 2
    held_out = np.arange(0, 4800, 4)
    model = TableModel(SVC(kernel="linear")).fit(X.drop(held_out), np.delete(y, held_out))
    assert model.score(X.iloc[held_out], y[held_out]) == 1
    assert sp.issparse(features := model.encoder_.transform(X))
    assert features.shape[1] == 1200


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sets(st.integers(0, 39), max_size=6))
def test_a_stray_quote_between_tabs_swallows_no_rows(tmp_path_factory, quoted):
    texts = ['"' * (j in quoted) + text for j, text in enumerate(phrases(40, 4))]
    path = tmp_path_factory.mktemp("tabs") / "data"
    path.write_text("label\ttext\n" + "".join(f"{'ab'[j % 2]}\t{t}\n" for j, t in enumerate(texts)))
    assert read_table(path)["text"].tolist() == texts
