"""Reading a photo, from a file in any common format, a Pillow image or an array."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

# A file with one of these endings is meant as a photo, so it is an error if it cannot be read.
_PHOTOS = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_UNSUPPORTED = {".arw", ".cr2", ".cr3", ".dng", ".heic", ".heif", ".jxl", ".nef", ".raf", ".svg"}
# Pillow knows more, among them EPS, for which it would run Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_MOST_NAMED = 5


def first_few(items: list[Any], joint: str = ", ") -> str:
    more = f", and {len(items) - _MOST_NAMED:,} more" * (len(items) > _MOST_NAMED)
    return joint.join(map(str, items[:_MOST_NAMED])) + more


def _eight_bits(image: Image.Image) -> Image.Image:
    """Deep grey, which Pillow's own conversion would clip to white."""
    values = np.nan_to_num(np.asarray(image, np.float64))
    top = 65535 if image.mode.startswith("I;16") else max(1, values.max())
    return Image.fromarray((values.clip(0) * 255 / top).round().astype(np.uint8))


def _upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_photo(source: Any) -> Image.Image:
    """A path, Pillow image or array as RGB: upright, and on white where it is transparent."""
    if isinstance(source, Image.Image):
        return _upright_rgb(source)
    if not isinstance(source, str | os.PathLike):
        pixels = as_pixels(np.asarray(source)[None])[0]
        return _upright_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
    with open(source, "rb") as file:
        try:
            return _upright_rgb(Image.open(file, formats=_FORMATS))
        except Image.UnidentifiedImageError:
            suffix = Path(source).suffix.lower()
            cause = "it is not an image"
            if suffix in _UNSUPPORTED:
                cause = f"{suffix} is not supported; export it as JPEG"
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            cause = str(error)
    raise ValueError(f"{source} cannot be read: {cause}")


def read_photos(sources: Iterable[Any]) -> Iterator[Image.Image]:
    """One at a time. If any is unreadable, the error at the end names all such."""
    faults = []
    for source in sources:
        try:
            yield read_photo(source)
        except ValueError as error:
            faults.append(error)
    if faults:
        raise ValueError(first_few(faults, "; "))


def as_pixels(images: np.ndarray) -> np.ndarray:
    """uint8 (count, height, width, channels), from either layout, and from 0 to 1 or to 255."""
    shape = images.shape
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and shape[3] > 4:
        images = np.moveaxis(images, 1, 3)
    if (
        images.ndim != 4
        or images.shape[3] > 4
        or not images.size
        or images.dtype.kind not in "biuf"
    ):
        raise ValueError(
            "Images must be numbers of shape (count, height, width), with or without an axis of up "
            f"to 4 channels; got {images.dtype} of shape {shape}."
        )
    if images.dtype == np.uint8:
        return images
    least, most = images.min(), images.max()
    if not 0 <= least <= most <= 255:
        raise ValueError(f"Pixels must run from 0 to 1 or to 255; got {least:g} to {most:g}.")
    return (images * np.float32(255 if most <= 1 else 1)).round().astype(np.uint8)


def fitted(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """The middle of an RGB image, at an extractor's (height, width, channels)."""
    image = ImageOps.fit(image, (shape[1], shape[0]), Image.Resampling.LANCZOS)
    return np.asarray(image.convert("L" if shape[2] == 1 else "RGB")).reshape(shape)


def is_photo(path: Path) -> bool:
    """By its ending, or failing that by its contents."""
    if path.suffix.lower() in _PHOTOS | _UNSUPPORTED:
        return True
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (Image.UnidentifiedImageError, ValueError):
        return False
