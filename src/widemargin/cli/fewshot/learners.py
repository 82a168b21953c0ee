"""`widemargin fewshot train` and `evaluate`"""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from widemargin.cli import options
from widemargin.cli.common import check_output, say, say_table
from widemargin.cli.fewshot.classifier import score_classifier
from widemargin.cli.fewshot.plots import Plot, check_plot, draw
from widemargin.extras import require

Images = Annotated[Path, Argument(help="A folder with one subfolder a class, or an .npz file.")]
Splits = Annotated[Path | None, Option(help="JSON that lists the train, val and test classes.")]
Seed = Annotated[int, Option(min=0, help="Fixes everything that is random.")]
_SETTINGS = {
    *("tasks", "ways", "shots", "queries", "rate"),
    *("inner_rate", "inner_steps", "strength", "clustering", "gamma", "plain"),
    *("C", "ridge", "learn"),
}


def train(
    data: Images,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default, METHOD.safetensors.")
    ] = None,
    method: Annotated[
        str | None,
        Option(
            help="svm (the default), proto, ridge; classical, classical-fc, classical-hv; maml, "
            "fomaml, reptile, reptile-wc or consensus."
        ),
    ] = None,
    backbone: Annotated[str | None, Option(help="conv4 (the default) or resnet12.")] = None,
    start: Annotated[
        Path | None, Option("--from", help="A trained learner, to take more steps with.")
    ] = None,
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
    gamma: Annotated[float | None, Option(min=0, help="Of the consensus penalty.")] = None,
    plain: Annotated[
        bool | None, Option("--plain", help="Take Reptile's own outer step, not Muon's.")
    ] = None,
    C: Annotated[
        float | None, Option("--C", "-C", help="Of the SVM head; binds below 1 / ridge.")
    ] = None,
    ridge: Annotated[
        float | None, Option(min=0, help="Of the SVM or ridge head; by default 300.")
    ] = None,
    learn: Annotated[
        list[str] | None, Option(help="C or ridge, to learn it too. Repeatable.")
    ] = None,
    validate_every: Annotated[
        int | None, Option(min=1, help="Score the val classes this often, and keep the best.")
    ] = None,
    log: Annotated[Path | None, Option(help="A CSV file for each step's loss and score.")] = None,
    augment: Annotated[
        str | None, Option(help="drawing, photo or none; by default as they look.")
    ] = None,
    size: Annotated[int | None, Option(min=16, max=1024, help="Of an image's side.")] = None,
    splits: Splits = None,
    seed: Seed = 0,
    device: options.Device = "cpu",
    mixed_precision: Annotated[bool, Option(help="Run the network in bfloat16.")] = False,
) -> None:
    """Train a learner on the training classes. If it is stopped, the same command resumes it."""
    settings = {
        name: v for name, v in locals().items() if name in _SETTINGS and v not in (None, [])
    }
    if start is not None and (settings or method or backbone or size or output is None):
        raise ValueError("--from keeps the learner's method, settings and size, and needs --output")
    method, backbone = method or "svm", backbone or "conv4"
    output = output or Path(f"{method}.safetensors")
    check_output(output, data, splits or data)
    if log is not None:
        check_output(log, data, splits or data)
        if log.resolve() == output.resolve():
            raise ValueError(f"{log} cannot be both the log and the learner")
    require("fewshot", "torch", "PIL")

    from widemargin.fewshot import Batches, Trained, load_images
    from widemargin.fewshot.learners import methods, recipes, training

    methods.check(method, backbone, settings)
    training.find_device(device)
    training.keep_freed_memory()
    earlier = None if start is None else Trained.load(start)
    images = load_images(data, "train", splits, earlier.recipe.shape if earlier else size)
    shape = images.examples.shape[1:]
    checkpoint, first = output.with_name(f"{output.name}.checkpoint"), training.process_rank() == 0
    varied = Batches(images, augment or (earlier.recipe.augment if earlier else "auto")).augment
    run: dict[str, Any] = {
        "seed": seed,
        "augment": varied,
        "validation": load_images(data, "val", splits, shape) if validate_every else None,
        "validate_every": validate_every,
        "callback": _say_score if validate_every else None,
        "log": log,
        "device": device,
        "mixed_precision": mixed_precision,
        "checkpoint": checkpoint,
        "keep_checkpoint": True,
    }
    if first:
        resuming = f"; resuming from {checkpoint}" * checkpoint.exists()
        say(
            f"{len(images.labels):,} images of {' x '.join(map(str, shape))}, in "
            f"{len(images.names):,} classes, with --augment {varied}{resuming}"
        )
    if earlier:
        trained = earlier.train_more(images, steps, **run)
    else:
        trained = recipes.train_method(
            method, images, steps, backbone=backbone, settings=settings, **run
        )
    if first:
        trained.save(output)
        checkpoint.unlink(missing_ok=True)
        say(f"Wrote {output}{', with the weights that scored best' * bool(validate_every)}")


def _say_score(progress: Any) -> None:
    from tqdm import tqdm

    from widemargin.fewshot.learners.processes import process_rank

    if progress.validation is not None and process_rank() == 0:
        with tqdm.external_write_mode():
            say(f"Step {progress.step:,}: {progress.validation:.2%} at one shot on the val classes")


def _held_out(data: Path, splits: Path | None, shape: Any, ways: int) -> str:
    """The val classes, so that choosing among learners leaves the test classes unseen."""
    from widemargin.fewshot.data.images import EmptySplitError, load_images

    with suppress(EmptySplitError):
        if len(load_images(data, "val", splits, shape).names) >= ways:
            return "val"
    return "test"


def evaluate(
    models: Annotated[list[Path], Argument(help="Files from `fewshot train` or `fewshot fit`.")],
    data: Images,
    split: Annotated[
        str | None, Option(help="val (the default) to choose by; test to report; train or all.")
    ] = None,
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
    check_plot(plot, data, *models)

    from widemargin.fewshot.files import is_model_file

    if all(map(is_model_file, models)):
        if plot is not None:
            raise ValueError("a classifier's features are drawn by `fewshot fit --plot`")
        for path in models:
            score_classifier(path, data, device)
        return
    require("fewshot", "torch", "PIL")

    from widemargin.fewshot import Trained, load_images
    from widemargin.fewshot.learners import comparison, training

    training.keep_freed_memory()
    learners, sets, rows, panels, shots = [*map(Trained.load, models)], {}, [], [], shots or [1, 5]
    asked, split = split, split or _held_out(data, splits, learners[0].recipe.shape, ways)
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
    if split == "test" and asked is None:
        warnings.warn(
            f"{data} has fewer than {ways} val classes, so these are its test classes. Settings "
            "that are chosen by this score will look better than they are.",
            stacklevel=1,
        )
    names = [each.stem for each in models]
    names = names if len(set(names)) == len(set(models)) else list(map(str, models))
    say(
        f"{episodes:,} {ways}-way episodes of {len(images.names):,} classes (--split {split}); "
        "%, 95% intervals"
    )
    say_table(comparison.table(names, rows))
    if plot is not None:
        draw(plot, panels)
