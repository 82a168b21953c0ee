"""`widemargin fewshot fit` and `predict`"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from widemargin.cli import options
from widemargin.cli.common import check_output, describe_accuracy, say, write_csv
from widemargin.cli.fewshot.plots import Plot, check_plot, draw

_UNLABELLED_HARMED = "Left out the unlabelled inputs, which made the held-out answers worse"
_WORTH_SAYING = 0.01  # of accuracy


def fit(
    data: Annotated[
        Path | None, Argument(help="A folder with a subfolder of photos a class, or a table.")
    ] = None,
    *,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    classes: Annotated[
        list[str] | None, Option("--class", help="With no examples, a class's name. Repeatable.")
    ] = None,
    names: Annotated[bool, Option(help="Learn from the classes' names too.")] = True,
    unlabelled: Annotated[
        Path | None, Option(help="More inputs to learn from: a folder, .txt file or table.")
    ] = None,
    encoder: Annotated[
        str | None, Option(help="A model on the Hugging Face hub, its folder, or a learner's file.")
    ] = None,
    unknown: Annotated[
        str | None, Option(help="Answer this for inputs that are far from every class.")
    ] = None,
    reject: Annotated[float, Option(help="The share of known inputs that may be unknown.")] = 0.05,
    target: options.Target = None,
    text: Annotated[str | None, Option(help="The column of texts to classify.")] = None,
    ignore: Annotated[list[str] | None, Option(help="Leave out this column. Repeatable.")] = None,
    plot: Plot = None,
    device: options.Device = "cpu",
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    header: options.Header = None,
    header_row: options.HeaderRow = None,
    missing: options.Missing = None,
    all_rows: options.AllRows = False,
    sheet: options.Sheet = None,
    decimal_comma: options.DecimalComma = None,
    day_first: options.DayFirst = None,
    year_first: options.YearFirst = False,
) -> None:
    """Make a classifier from a few photos, texts or rows of each class."""
    if (data is None) == (not classes):
        raise ValueError("give a folder or table of examples, or else name each class with --class")
    if data is None and (plot or unlabelled):
        raise ValueError("--plot and --unlabelled need examples")
    given = [Path(each) for each in (data, unlabelled) if each is not None]
    within = [
        *(data.glob("*/**/*") if data else ()),
        *(unlabelled.rglob("*") if unlabelled else ()),
    ]
    sources = [*given, *within, *([Path(encoder)] if encoder else [])]
    check_output(output, *sources)
    check_plot(plot, output, *sources)

    from widemargin import save
    from widemargin.fewshot import FewShotClassifier, files

    model = FewShotClassifier(encoder, names=names, unknown=unknown, reject=reject, device=device)
    if data is None:
        model.set_params(encoder=encoder or "text").fit_names(classes)
        save(model.set_params(device="cpu"), output)
        inputs = "photos" if model.encoder_["kind"] == "image" else "texts"
        say(f"{len(model.classes_):,} classes of {inputs}, known by their names alone")
        say(f"Wrote {output}")
        return
    reading = options.file_options(locals())
    model, notes = files.fit_path(model, data, reading, target, text, ignore or [])
    if unlabelled is not None:
        files.add_unlabelled(model, unlabelled, reading)
    fitted = files.classifier_of(model).set_params(device="cpu")
    save(model, output)
    for note in notes:
        say(note)
    if name := (fitted.encoder_ or {}).get("name"):
        say(f"Encoded by {name}")
    if fitted.n_copies_:
        say(f"Counted {fitted.n_copies_:,} example(s) as copies or near copies of another")
    say(
        f"{len(fitted.labels_):,} examples of {len(fitted.classes_):,} classes; "
        f"normalisation {fitted.normalisation_}, head {fitted.head_}, "
        f"regularisation {fitted.regularisation_:g}"
    )
    if fitted.name_weight_:
        say(f"Learned from the classes' names too, at a weight of {fitted.name_weight_:.2g}")
    if unlabelled is not None:
        count = fitted.n_unlabelled_
        say(f"Learned from {count:,} unlabelled inputs too" if count else _UNLABELLED_HARMED)
    if count := fitted.n_held_out_:
        say(f"{describe_accuracy(fitted.n_right_, count)}, each held out in turn")
        if fitted.accuracy_ >= fitted.n_right_ / count + _WORTH_SAYING:
            say(f"Expect about {fitted.accuracy_:.0%}, now that no example is held out")
    else:
        say("With one distinct example of each class, the accuracy cannot be estimated")
    if plot is not None:
        draw(plot, [("", fitted.features_, fitted.labels_)])
    say(f"Wrote {output}")


def _answers(model: Any, batch: Any, proba: bool) -> Iterator[list[Any]]:
    """A blank text gets a blank row, so that the output still lines up with the input."""
    from widemargin.fewshot.files import classifier_of

    classifier = classifier_of(model)
    labels, chances, guesses, distances = classifier.assess(batch.X)
    columns = (labels, chances.round(4), guesses, distances.round(3))
    for name, label, row, *nearest in zip(batch.names, *(c.tolist() for c in columns), strict=True):
        cells = [label, None if label == classifier.unknown else max(row), *row * proba]
        cells += nearest * (classifier.unknown is not None)
        yield [name, *(cells if name else [None] * len(cells))]


def predict(
    model: options.ModelPath,
    inputs: Annotated[
        list[str], Argument(help="Photos or folders of them; texts, .txt files or tables.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The CSV to write; by default, standard output.")
    ] = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    device: options.Device = "cpu",
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    header: options.Header = None,
    header_row: options.HeaderRow = None,
    missing: options.Missing = None,
    all_rows: options.AllRows = False,
    sheet: options.Sheet = None,
    decimal_comma: options.DecimalComma = None,
    day_first: options.DayFirst = None,
    year_first: options.YearFirst = False,
) -> None:
    """Classify each input, with a model from `fewshot fit`."""
    if output is not None:
        paths = [Path(each) for each in inputs if os.path.exists(each)]
        within = (file for path in paths for file in path.rglob("*") if file.suffix != ".csv")
        check_output(output, model, *paths, *within)

    from widemargin import load
    from widemargin.fewshot import files

    fitted = load(model)
    classifier = files.classifier_of(fitted).set_params(device=device)
    classes = classifier.classes_.tolist()
    names = ["input", "prediction", "probability", *[f"P({label})" for label in classes] * proba]
    names += ["best guess", "distance"] * (classifier.unknown is not None)
    batches = files.read_inputs(fitted, inputs, options.file_options(locals()))
    write_csv(output, names, (row for batch in batches for row in _answers(fitted, batch, proba)))


def score_classifier(path: Path, data: Path, device: str) -> None:
    from widemargin import load
    from widemargin.fewshot import files
    from widemargin.tables.preparing.targets import match_classes
    from widemargin.tables.reading.options import ReadOptions

    model, right, total = load(path), 0, 0
    classifier = files.classifier_of(model).set_params(device=device)
    known = classifier.classes_.tolist()
    for batch in files.read_inputs(model, [str(data)], ReadOptions(), labelled=True):
        if batch.answers is not None:
            answers = match_classes(batch.answers, classifier.classes_)
            for (_, guess, *_), answer in zip(_answers(model, batch, False), answers, strict=True):
                if guess is not None and answer is not None:
                    total += 1
                    right += guess == (answer if answer in known else classifier.unknown)
    if not total:
        raise ValueError(f"{data} has no labels to compare with")
    say(f"{path}: {describe_accuracy(right, total)}")
