"""Folders of photos with one subfolder for each class."""

import warnings
from collections.abc import Iterator
from pathlib import Path

from widemargin.fewshot.photos import first_few, is_photo
from widemargin.io.files import StrPath

_CLUTTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order, without those that systems leave behind."""
    return sorted(
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name.lower() not in _CLUTTER
    )


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:  # a link may lead back up
        for path in visible(folder):
            if path.is_dir():
                yield from _files(path, (*above, real))
            elif path.is_file() or not path.exists():  # a broken link will be named
                yield path


def _skipped(what: str, paths: list[Path]) -> None:
    if paths:
        warnings.warn(f"Skipped {what}: {first_few(paths)}", stacklevel=3)


def find_photos(folder: StrPath) -> list[Path]:
    """The photos at any depth. A warning names the other files.

    Parameters
    ----------
    folder : path
        Hidden files in it are passed over.

    Examples
    --------
    >>> from widemargin import fewshot
    >>> [path.name for path in fewshot.find_photos("pets")]  # doctest: +SKIP
    ['tom.jpg', 'rex.jpg']
    """
    kinds = {path: is_photo(path) for path in _files(Path(folder))}
    _skipped("what is not a photo", [path for path, photo in kinds.items() if not photo])
    return [path for path, photo in kinds.items() if photo]


def read_folder(folder: StrPath) -> tuple[list[Path], list[str]]:
    """The photos of a folder that has one subfolder for each class, and their classes' names.

    Parameters
    ----------
    folder : path
        A warning names what in it is skipped.

    Examples
    --------
    >>> from widemargin import fewshot
    >>> paths, labels = fewshot.read_folder("pets")  # doctest: +SKIP
    >>> labels  # doctest: +SKIP
    ['cats', 'dogs']
    """
    folder = Path(folder)
    found = find_photos(folder)
    paths = [path for path in found if path.parent != folder]
    labels = [path.relative_to(folder).parts[0] for path in paths]
    if len(names := set(labels)) < 2:
        raise ValueError(
            f"{folder} must hold one subfolder of photos for each of at least two classes, but "
            f"has {f'only {labels[0]!r}' if labels else 'none'}."
        )
    if "train" in map(str.lower, names) and is_split(folder):
        raise ValueError(f"{folder} is divided into splits; name one, such as its train folder.")
    _skipped("photos outside the classes' folders", [p for p in found if p.parent == folder])
    _skipped(
        "folders without photos", [p for p in visible(folder) if p.is_dir() and p.name not in names]
    )
    return paths, labels


def split_name(name: str) -> str | None:
    """ "train", "val" or "test", for the usual spellings of them."""
    name = name.lower()
    spellings = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
    return name if name in spellings.values() else spellings.get(name)


def is_split(folder: Path) -> bool:
    """Whether the subfolders are not classes, but the likes of train and test."""
    parts = [path for path in visible(folder) if path.is_dir()]
    return bool(parts) and all(
        split_name(part.name) and any(map(Path.is_dir, visible(part))) for part in parts
    )
