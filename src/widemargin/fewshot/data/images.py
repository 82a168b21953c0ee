"""Image data sets on disk, and the division of their classes into train, val and test."""

import json
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widemargin.fewshot import photos
from widemargin.fewshot.data import folders
from widemargin.fewshot.data.episodes import Dataset
from widemargin.io.files import StrPath, read_text

SPLITS = ("train", "val", "test")
_LARGEST_SIDE, _SMALLEST_SIDE = 84, 16
_ARRAYS = {"images": ("images", "X", "x"), "labels": ("labels", "class_id", "y")}

Shape = tuple[int, ...]
Splits = dict[str, list[str]]


class EmptySplitError(ValueError):
    """The data has no classes for that split."""


def split_classes(names: Sequence[str]) -> Splits:
    """64, 16 and 20 in a hundred, but a test of five if that leaves five. No seed changes it."""
    order = sorted(names, key=lambda name: zlib.crc32(name.encode(errors="replace")))
    test = max(len(order) // 5, min(5, len(order) // 2))
    train = min(len(order) - test, max(5, round(0.64 * len(order))))
    rest = len(order) - test
    return {"train": order[:train], "val": order[train:rest], "test": order[rest:]}


def _read_splits(path: StrPath) -> Splits:
    try:
        given = json.loads(read_text(path))
        splits = {split: [str(name) for name in given.get(split, [])] for split in SPLITS}
    except (ValueError, AttributeError, TypeError):
        splits = {}
    if not any(splits.values()):
        raise ValueError(f'{path} must be JSON with lists of classes under "train", "val", "test".')
    if shared := _shared_class(splits):
        raise ValueError(f"{path}: class {shared!r} is in more than one split.")
    return splits


def _shared_class(splits: Splits) -> str | None:
    train, val, test = (set(splits[split]) for split in SPLITS)
    return min((train & val) | (train & test) | (val & test), default=None)


def _own_splits(labels: np.ndarray, marks: np.ndarray | None) -> Splits:
    """The data's own division, unless it is one of examples, which leaves no class unseen."""
    if marks is not None:
        splits = {split: np.unique(labels[marks == split]).tolist() for split in SPLITS}
        if _shared_class(splits) is None and sum(map(bool, splits.values())) > 1:
            return splits
    return split_classes(np.unique(labels).tolist())


def _from_folder(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    split = folders.is_split(folder)
    parts = [path for path in folders.visible(folder) if path.is_dir()] if split else [folder]
    rows = [
        (path, label, folders.split_name(part.name))
        for part in parts
        for path, label in zip(*folders.read_folder(part), strict=True)
    ]
    paths, labels, marks = map(np.array, zip(*rows, strict=True))
    return paths, labels, marks if split else None


def _from_npz(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    def one(what: str) -> np.ndarray:
        if not (names := [name for name in _ARRAYS[what] if name in stored]):
            raise ValueError(
                f"it needs an array named {' or '.join(_ARRAYS[what])}, but has {', '.join(stored)}"
            )
        return stored[names[0]]

    with open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is neither a folder nor a whole .npz file.")
    try:
        with np.load(path) as stored:
            images, labels = photos.as_pixels(one("images")), one("labels").squeeze()
            marks, names = stored.get("split"), stored.get("class_names")
        if labels.shape != images.shape[:1] or (marks is not None and marks.shape != labels.shape):
            raise ValueError(
                f"its labels and split need one entry for each of {len(images)} images"
            )
        if names is not None and labels.dtype.kind in "iu":
            if not 0 <= labels.min() <= labels.max() < len(names):
                raise ValueError(f"its labels must count from 0 into its {len(names)} class_names")
            labels = names[labels]
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path}: {error}") from None
    if marks is not None:
        marks = np.array([folders.split_name(mark) for mark in marks.astype(str)])
    return images, labels.astype(str), marks


def _natural_shape(sources: np.ndarray, size: int | None) -> Shape:
    if sources.ndim == 4:
        return (*((size, size) if size else sources.shape[1:3]), 3 if sources.shape[3] > 2 else 1)
    sample = photos.read_photos(sources[:: max(1, len(sources) // 100)])
    sides, coloured = zip(
        *(
            (min(image.size), np.ptp(photos.fitted(image, (16, 16, 3)), 2).any())
            for image in sample
        ),
        strict=True,
    )
    size = size or int(np.clip(np.median(sides), _SMALLEST_SIDE, _LARGEST_SIDE))
    return size, size, 3 if any(coloured) else 1


def load_images(
    path: StrPath, split: str = "train", splits: StrPath | None = None, size: Any = None
) -> Dataset:
    """The images of one split's classes, as a `Dataset`.

    Parameters
    ----------
    path : path
        A folder with one subfolder a class, or an .npz file.
    split : {"train", "val", "test", "all"}
        Splits are of classes, never of examples.
    splits : path, optional
        A JSON file that lists the classes of each split. Without it, the data's own division holds,
        or else one by a hash of the names.
    size : int or tuple, optional
        A side in pixels, or a whole (height, width, channels). By default arrays keep their size,
        and photos their median side up to 84.

    Examples
    --------
    >>> from widemargin import fewshot
    >>> fewshot.load_images("omniglot28.npz", "val").examples.shape  # doctest: +SKIP
    (3440, 28, 28, 1)
    """
    if split not in (*SPLITS, "all"):
        raise ValueError(f"The split must be train, val, test or all; got {split!r}.")
    path = Path(path)
    sources, labels, marks = _from_folder(path) if path.is_dir() else _from_npz(path)
    shape = tuple(size) if np.ndim(size) else _natural_shape(sources, size)
    if split != "all":
        names = (_own_splits(labels, marks) if splits is None else _read_splits(splits))[split]
        if missing := set(names).difference(labels):
            raise ValueError(f"{splits} lists {min(missing)!r}, which is not a class of {path}.")
        if not names:
            raise EmptySplitError(f"{path} has no {split} classes.")
        kept = np.isin(labels, names)
        sources, labels = sources[kept], labels[kept]
    if sources.shape[1:] != shape:
        sources = np.stack([photos.fitted(image, shape) for image in photos.read_photos(sources)])
    return Dataset.from_arrays(sources, labels)
