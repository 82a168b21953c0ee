"""`widemargin fewshot train` and `evaluate`"""

import warnings
from pathlib import Path
from typing import Annotated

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
    *("inner_rate", "inner_steps", "strength", "clustering"),
}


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
        draw(plot, panels)
