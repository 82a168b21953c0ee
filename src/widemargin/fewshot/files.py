"""Fitting a `FewShotClassifier` to a folder or a table, and reading the files it is asked about."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from widemargin import fewshot
from widemargin.fewshot.classifier import EMBEDDING_WIDTH, MOST_EXAMPLES, FewShotClassifier
from widemargin.tables.batches import read_batches
from widemargin.tables.cells import listed, shown
from widemargin.tables.preparing.encoder import SET_ASIDE, TableEncoder
from widemargin.tables.preparing.targets import CLASSIFICATION
from widemargin.tables.reading.names import find_column, match_names
from widemargin.tables.reading.options import ReadOptions
from widemargin.tables.reading.source import DataFile
from widemargin.tables.reading.table import Table, naming
from widemargin.tables.training.data import ColumnRoles, load_data

_FILE_NAME = re.compile(r"[^\s@:]+\.(csv|tsv|txt|xlsx?|ods|parquet|gz|zip)", re.IGNORECASE)


class Inputs(NamedTuple):
    names: list[Any]  # what to call each in the output
    X: Any
    answers: pd.Series | None = None


def is_model_file(path: Path) -> bool:
    """Whether this is from `save`, and not a trained learner."""
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return b'"widemargin_format":' in file.read(min(length, path.stat().st_size))


def classifier_of(model: Any) -> FewShotClassifier:
    """The model itself, or the classifier within one that prepares a table's columns."""
    classifier = getattr(model, "estimator_", model)
    if not isinstance(classifier, FewShotClassifier):
        raise ValueError("this model is not from `fewshot fit`; use `widemargin predict`")
    return classifier


def _is_prose(column: pd.Series) -> bool:
    """Mostly different values, of several words or in a script that has no spaces."""
    texts = column.dropna().astype(str)
    wordy = texts.str.contains(r"\S\s+\S|[\u0e00-\u0eff\u3040-\u9fff]{5}")
    return column.dtype == "category" and wordy.mean() > 0.5 and texts.nunique() > 0.8 * len(texts)


def _text_column(X: pd.DataFrame, wanted: bool) -> Any:
    """The column of texts, or None for a table of features. A mixture is left to the user."""
    prose = [name for name in X if _is_prose(X[name])]
    if not prose and not wanted:
        return None
    if X.shape[1] == 1:
        return X.columns[0]
    if len(prose) == 1 and wanted:
        return prose[0]
    if len(prose) == 1:
        plans = TableEncoder(kinds={prose[0]: "text"}).fit(X).plans_
        if sum(plan["kind"] != "unused" for plan in plans) == 1:
            return prose[0]
    raise ValueError(
        f"name the column of texts with --text, or leave free text out with --ignore, to learn "
        f"from the other columns; the columns are {listed(X.columns, 30)}"
    )


def fit_path(
    classifier: FewShotClassifier,
    path: Path,
    options: ReadOptions,
    target: str | None = None,
    text: str | None = None,
    ignore: Sequence[str] = (),
) -> tuple[Any, list[str]]:
    """A model fitted to a folder of photos, or to a table of texts or features; and notes."""
    if path.is_dir():
        classifier.encoder = classifier.encoder or "image"
        return classifier.fit(*fewshot.read_folder(path)), []
    kinds = dict.fromkeys(ignore, "unused") | ({} if text is None else {text: "text"})
    roles = ColumnRoles(target, kinds)
    X, y, _, model, notes, groups, *_ = load_data(path, roles, CLASSIFICATION, True, options)
    assert y is not None
    with naming(path):
        if not isinstance(X, pd.DataFrame):
            raise ValueError("this is LIBSVM text; `fewshot fit` takes a table or a folder")
        used = X.drop(
            columns=[name for name, kind in model.encoder.kinds.items() if kind in SET_ASIDE]
        )
        column = find_column(X, text) if text else _text_column(used, bool(classifier.encoder))
        if column is None:
            # Standardising an embedding by a few examples would only add noise.
            model.encoder.scale = not _is_embedding(used)
            model.set_params(estimator=classifier).fit(X, y, groups)
            unused = (plan for plan in model.encoder_.plans_ if plan["kind"] == "unused")
            return model, notes + [f"{shown(plan['name'])} is {plan['note']}" for plan in unused]
        filled = X[column].notna().to_numpy()
        if not filled.all():
            notes.append(f"Left out {(~filled).sum():,} row(s) with no {shown(column)}")
        classifier.encoder = classifier.encoder or "text"
        related = None if groups is None else groups[filled]
        classifier.fit(X[column][filled].astype(str).tolist(), y[filled], related)
    classifier.columns_ = (column, model.target)
    return classifier, [*notes, f"Learned from the texts in {shown(column)}"]


def _is_embedding(X: pd.DataFrame) -> bool:
    """Many numbers, nearly all of a similar size."""
    sizes = np.sqrt((X.select_dtypes("number") ** 2).mean())
    return len(sizes) >= EMBEDDING_WIDTH and sizes.quantile(0.95) <= 10 * sizes.quantile(0.25)


def _texts(model: Any, path: Path, options: ReadOptions) -> Inputs:
    """A .txt file has a text on each line; a table has them in the column that was learned from."""
    column, target = getattr(model, "columns_", ("text", "label"))
    with naming(path), DataFile(path, options.encoding) as source:
        if path.suffix.lower() == ".txt":
            texts = [line.strip() for line in source.lines()]
            return Inputs(texts, texts)
        table = Table(source, options, [column])
        found = table.names[0] if len(table.names) == 1 else find_column(table.names, column)
        cells = pd.concat(part for part, _ in table.parts({}, verbatim=table.names))
    texts = [str(text).strip() for text in cells[found].to_numpy(object, na_value="")]
    answers = match_names([target], cells).get(target)
    return Inputs(texts, texts, None if answers in (None, found) else cells[answers])


def read_inputs(
    model: Any, inputs: Sequence[str], options: ReadOptions, labelled: bool = False
) -> Iterator[Inputs]:
    """Photos and folders of them; texts and files of them; or tables: as the model takes."""
    kind = (classifier_of(model).encoder_ or {}).get("kind")
    if kind == "image" and labelled:
        for folder in inputs:
            paths, labels = fewshot.read_folder(folder)
            yield Inputs(paths, paths, pd.Series(labels))
    elif kind == "image":
        paths = [
            photo
            for path in map(Path, inputs)
            for photo in (fewshot.find_photos(path) if path.is_dir() else [path])
        ]
        if not paths:
            raise ValueError(f"there are no photos in {listed(inputs)}")
        yield Inputs([os.fsencode(path).decode(errors="replace") for path in paths], paths)
    elif kind == "text":
        for each in inputs:
            is_file = os.path.exists(each) or _FILE_NAME.fullmatch(each)
            yield _texts(model, Path(each), options) if is_file else Inputs([each], [each])
    else:
        for each in inputs:
            done = 0
            for batch in read_batches(model, each, options):
                rows = range(done + 1, (done := done + batch.X.shape[0]) + 1)
                X = model.features(batch.X) if hasattr(model, "features") else batch.X
                yield Inputs([f"{each} row {row}" for row in rows], X, batch.answers)


def add_unlabelled(model: Any, path: Path, options: ReadOptions) -> None:
    """Let a model learn from the inputs in a folder or a file. Of a long table, the first do."""
    path.stat()  # or a mistyped name would be taken for a text
    found: list[Any] = []
    for batch in read_inputs(model, [str(path)], options):
        found += (each for name, each in zip(batch.names, batch.X, strict=True) if name)
        if len(found) >= MOST_EXAMPLES:
            break
    classifier_of(model).add_unlabelled(found)
