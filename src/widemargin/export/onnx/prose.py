"""The tf-idf features of free text in a graph, as `tables.preparing.prose` gives them."""

from collections.abc import Collection, Sequence

import numpy as np

from widemargin.export.onnx import strings
from widemargin.export.onnx.graph import Graph, Tensor
from widemargin.tables.preparing.columns import Plan
from widemargin.tables.preparing.prose import TOKEN

_TEXT_ENTRIES = 1 << 15  # a long text's characters take about the room of so many doubles


def _count(g: Graph, items: Tensor, terms: Sequence[Sequence[str]]) -> Tensor:
    """By row and term, how often that run of items occurs. Counts are exact in float32."""
    lengths = np.array([len(term) for term in terms])
    order, longest = lengths.argsort(kind="stable").tolist(), int(lengths.max())
    return g.TfIdfVectorizer(
        items,
        mode="TF",
        min_gram_length=1,
        max_gram_length=longest,
        max_skip_count=0,
        pool_strings=[item for j in order for item in terms[j]],
        ngram_counts=[int(lengths[lengths <= n].sum()) for n in range(longest)],
        ngram_indexes=order,
    )


def _weighted(g: Graph, counts: Tensor, weights: np.ndarray, length: float) -> Tensor:
    places = g.NonZero(counts)
    pairs, rows = places.transpose(1, 0), places[0]
    values = (g.Log(g.GatherND(counts, pairs).astype(float)) + 1.0) * g.tensor(weights)[places[1]]
    squares = g.ScatterElements(
        g.full(0.0, counts.length()), rows, values * values, reduction="add"
    )
    values = values * (length / g.Sqrt(squares[rows]))
    return g.ScatterND(g.Expand(0.0, g.Shape(counts)), pairs, values)


def prose_features(g: Graph, texts: Tensor, plan: Plan, marks: Collection[str]) -> Tensor:
    """By row: the features of the plan's words, then those of its pieces."""
    words, pieces = plan["words"], plan["pieces"]
    alphabet, length = set("".join(words + pieces)), (bool(words) + bool(pieces)) ** -0.5

    def features(some: Tensor) -> list[Tensor]:
        tidied = strings.tidy(g, texts[some], alphabet)
        is_mark = strings.look_up(g, tidied, {f" {mark}": 1 for mark in marks}, 0) > 0
        folded = strings.fold(g, g.Where(is_mark, "", tidied), str.casefold)
        tokens, blocks = strings.find_all(g, folded, TOKEN.pattern), []
        if words:
            counts = _count(g, tokens, [word.split(" ") for word in words])
            blocks.append(_weighted(g, counts, plan["word_weights"], length))
        if pieces:  # none holds two spaces running, so none spans two tokens
            counts = _count(g, strings.split(g, strings.join(g, tokens, " ", " ")), pieces)
            blocks.append(_weighted(g, counts, plan["piece_weights"], length))
        return [g.Concat(*blocks, axis=1)]

    return g.in_pieces(texts.length(), _TEXT_ENTRIES, features)[0]
