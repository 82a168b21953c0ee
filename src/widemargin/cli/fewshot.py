"""`widemargin fewshot`"""

import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from widemargin.cli import options
from widemargin.cli.common import check_output, describe_accuracy, say, say_table, write_csv
from widemargin.extras import require

app = Typer(
    help="Classify from a few examples, or train and compare few-shot learners.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Plot = Annotated[Path | None, Option(help="Draw how the features cluster: a PNG, SVG or PDF.")]
Images = Annotated[Path, Argument(help="A folder with one subfolder a class, or an .npz file.")]
Splits = Annotated[Path | None, Option(help="JSON that lists the train, val and test classes.")]
Seed = Annotated[int, Option(min=0, help="Fixes everything that is random.")]
_SETTINGS = {
    *("tasks", "ways", "shots", "queries", "rate"),
    *("inner_rate", "inner_steps", "strength", "clustering"),
}


def _check_plot(plot: Path | None, *others: Path) -> None:
    if plot is not None:
        require("plots")
        check_output(plot, *others)
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"{plot}: a plot's name must end in .png, .svg or .pdf")
        if plot.resolve() in (other.resolve() for other in others):
            raise ValueError(f"{plot} cannot be both the plot and the model")


def _draw(plot: Path, panels: list[tuple[str, Any, Any]]) -> None:
    from matplotlib.figure import Figure

    from widemargin.io.files import write_atomically
    from widemargin.plots.axes import plain
    from widemargin.plots.features import plot_features

    figure = Figure((8, 5 * len(panels)), dpi=150, layout="constrained")
    for ax, (name, *data) in zip(
        figure.subplots(len(panels), squeeze=False).flat, panels, strict=True
    ):
        plot_features(data[0], data[1], ax).set_title(f"{plain(name)}\n{ax.get_title()}".strip())
    figure.savefig(image := io.BytesIO(), format=plot.suffix[1:].lower())
    write_atomically(plot, image.getvalue())


@app.command()
def fit(
    data: Annotated[
        Path, Argument(help="A folder with a subfolder of photos a class, or a table.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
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
    sources = [data, Path(encoder or data), *data.glob("*/**/*")]
    check_output(output, *sources)
    _check_plot(plot, output, *sources)

    from widemargin import save
    from widemargin.fewshot import FewShotClassifier, files

    unfitted = FewShotClassifier(encoder, unknown=unknown, reject=reject, device=device)
    reading = options.file_options(locals())
    model, notes = files.fit_path(unfitted, data, reading, target, text, ignore or [])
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
        f"normalisation {fitted.normalisation_}, head {fitted.head_}"
    )
    if count := fitted.n_held_out_:
        say(f"{describe_accuracy(round(fitted.accuracy_ * count), count)}, each held out in turn")
    else:
        say("With one distinct example of each class, the accuracy cannot be estimated")
    if plot is not None:
        _draw(plot, [("", fitted.features_, fitted.labels_)])
    say(f"Wrote {output}")


def _answers(model: Any, batch: Any, proba: bool) -> Iterator[list[Any]]:
    """A blank text gets a blank row, so that the output still lines up with the input."""
    from widemargin.fewshot.files import classifier_of

    classifier = classifier_of(model)
    labels, chances = classifier.classify(batch.X)
    for name, label, row in zip(
        batch.names, labels.tolist(), chances.round(4).tolist(), strict=True
    ):
        cells = [label, None if label == classifier.unknown else max(row), *row * proba]
        yield [name, *(cells if name else [None] * len(cells))]


@app.command()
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
    classes = files.classifier_of(fitted).set_params(device=device).classes_.tolist()
    names = ["input", "prediction", "probability", *[f"P({label})" for label in classes] * proba]
    batches = files.read_inputs(fitted, inputs, options.file_options(locals()))
    write_csv(output, names, (row for batch in batches for row in _answers(fitted, batch, proba)))


@app.command()
def train(
    data: Images,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default, METHOD.safetensors.")
    ] = None,
    method: Annotated[
        str,
        Option(
            help="proto, ridge, svm; classical, classical-fc, classical-hv; maml, fomaml, "
            "reptile or reptile-wc."
        ),
    ] = "svm",
    backbone: Annotated[str, Option(help="conv4 or resnet12.")] = "conv4",
    steps: Annotated[int | None, Option(min=1, help="By default, the method's own.")] = None,
    tasks: Annotated[int | None, Option(min=1, help="Episodes in a step.")] = None,
    ways: Annotated[int | None, Option(min=2, help="Classes in a training episode.")] = None,
    shots: Annotated[int | None, Option(min=1, help="Support examples of each class.")] = None,
    queries: Annotated[int | None, Option(min=1, help="Queries of each class.")] = None,
    rate: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    inner_rate: Annotated[float | None, Option(min=0, help="Of MAML and Reptile.")] = None,
    inner_steps: Annotated[int | None, Option(min=1, help="Of MAML and Reptile.")] = None,
    strength: Annotated[float | None, Option(min=0, help="Of R_FC or R_HV.")] = None,
    clustering: Annotated[float | None, Option(min=0, help="Of Reptile's weights.")] = None,
    augment: Annotated[str, Option(help="drawing, photo, none; auto goes by colour.")] = "auto",
    size: Annotated[int | None, Option(min=16, max=1024, help="Of an image's side.")] = None,
    splits: Splits = None,
    seed: Seed = 0,
    device: options.Device = "cpu",
    mixed_precision: Annotated[bool, Option(help="Run the network in bfloat16.")] = False,
) -> None:
    """Train a learner on the training classes. If it is stopped, the same command resumes it."""
    settings = {name: v for name, v in locals().items() if name in _SETTINGS and v is not None}
    output = output or Path(f"{method}.safetensors")
    check_output(output, data, splits or data)
    require("fewshot", "torch", "PIL")

    from widemargin.fewshot import load_images
    from widemargin.fewshot.learners import recipes, training

    recipes.check(method, backbone, settings)
    training.find_device(device)
    training.keep_freed_memory()
    images = load_images(data, "train", splits, size)
    checkpoint, first = output.with_name(f"{output.name}.checkpoint"), training.process_rank() == 0
    if first:
        shape = " x ".join(map(str, images.examples.shape[1:]))
        resuming = f"; resuming from {checkpoint}" * checkpoint.exists()
        say(f"{len(images.labels):,} images of {shape}, in {len(images.names):,} classes{resuming}")
    trained = recipes.train_method(
        method,
        images,
        steps,
        backbone=backbone,
        settings=settings,
        seed=seed,
        augment=augment,
        device=device,
        mixed_precision=mixed_precision,
        checkpoint=checkpoint,
        keep_checkpoint=True,
    )
    if first:
        trained.save(output)
        checkpoint.unlink(missing_ok=True)
        say(f"Wrote {output}")


def _score_classifier(path: Path, data: Path, device: str) -> None:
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
            for (_, guess, _), answer in zip(_answers(model, batch, False), answers, strict=True):
                if guess is not None and answer is not None:
                    total += 1
                    right += guess == (answer if answer in known else classifier.unknown)
    if not total:
        raise ValueError(f"{data} has no labels to compare with")
    say(f"{path}: {describe_accuracy(right, total)}")


@app.command()
def evaluate(
    models: Annotated[list[Path], Argument(help="Files from `fewshot train` or `fewshot fit`.")],
    data: Images,
    split: Annotated[str, Option(help="Whose classes: train, val, test or all.")] = "test",
    splits: Splits = None,
    turns: Annotated[bool, Option(help="Count each quarter turn of a class as a class.")] = False,
    ways: Annotated[int, Option(min=2, help="Classes in an episode.")] = 5,
    shots: Annotated[list[int] | None, Option(help="Repeatable; by default, 1 and 5.")] = None,
    queries: Annotated[int, Option(min=1, help="Of each class.")] = 5,
    episodes: Annotated[int, Option(min=2, max=100_000, help="How many.")] = 1000,
    head: Annotated[
        str | None, Option(help="Put proto, ridge or svm on the trained extractor.")
    ] = None,
    normalise: Annotated[bool, Option(help="Centre features and give them unit length.")] = False,
    transductive: Annotated[
        bool, Option(help="Let MAML and Reptile normalise by the queries' statistics.")
    ] = False,
    plot: Plot = None,
    seed: Seed = 0,
    device: options.Device = "cpu",
) -> None:
    """Compare learners on the same episodes of new classes, or score a classifier."""
    _check_plot(plot, data, *models)

    from widemargin.fewshot.files import is_model_file

    if all(map(is_model_file, models)):
        if plot is not None:
            raise ValueError("a classifier's features are drawn by `fewshot fit --plot`")
        for path in models:
            _score_classifier(path, data, device)
        return
    require("fewshot", "torch", "PIL")

    from widemargin.fewshot import Trained, load_images
    from widemargin.fewshot.learners import comparison, training

    training.keep_freed_memory()
    learners, sets, rows, panels, shots = [*map(Trained.load, models)], {}, [], [], shots or [1, 5]
    for path, trained in zip(models, learners, strict=True):
        if (shape := tuple(trained.recipe.shape)) not in sets:
            sets[shape] = load_images(data, split, splits, shape)
        images = sets[shape].turned() if turns else sets[shape]
        if split != "train" and (seen := set(images.names) & set(trained.recipe.names)):
            warnings.warn(
                f"{path} was trained on {len(seen):,} of these classes, to go by their names, "
                f"such as {min(seen)!r}",
                stacklevel=1,
            )
        trained.learner.to(training.find_device(device))
        drawn = [images.episodes(episodes, ways, each, queries, seed) for each in shots]
        rows.append(comparison.measure(trained, images, drawn, head, normalise, transductive))
        panels.append((path.stem, rows[-1].features, [images.names[c] for c in images.labels]))
    names = [each.stem for each in models]
    names = names if len(set(names)) == len(set(models)) else list(map(str, models))
    say(f"{episodes:,} {ways}-way episodes of {len(images.names):,} classes; %, 95% intervals")
    say_table(comparison.table(names, rows))
    if plot is not None:
        _draw(plot, panels)
