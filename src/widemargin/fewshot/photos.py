"""Reading a photo, from a file in any common format, a Pillow image or an array."""

import io
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

# A file with one of these endings is meant as a photo, so it is an error if it cannot be read.
_PHOTOS = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_UNSUPPORTED = {".arw", ".cr2", ".cr3", ".dng", ".heic", ".heif", ".jxl", ".nef", ".raf", ".svg"}
# Pillow knows more, among them EPS, for which it would run Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
# What Pillow's readers raise for a damaged file.
_DAMAGE = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError),
    *(struct.error, Image.DecompressionBombError),
)
_PNG_PICTURE = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"}
_JPEG_METADATA = range(0xE0, 0xEE)  # APP0 to APP13; APP14 says how the colours are coded
_JPEG_SCAN = 0xDA  # the marker after which the pixels come
_MOST_NAMED = 5
_TURNS = {  # what undoes each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def first_few(items: list[Any], joint: str = ", ") -> str:
    more = f", and {len(items) - _MOST_NAMED:,} more" * (len(items) > _MOST_NAMED)
    return joint.join(map(str, items[:_MOST_NAMED])) + more


def _eight_bits(image: Image.Image) -> Image.Image:
    """Deep grey, which Pillow's own conversion would clip to white."""
    values = np.nan_to_num(np.asarray(image, np.float64))
    top = 65535 if image.mode.startswith("I;16") else max(1, values.max())
    return Image.fromarray((values.clip(0) * 255 / top).round().astype(np.uint8))


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` would also write the other tags back, and fail on an odd one."""
    with suppress(*_DAMAGE):
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _upright_rgb(image: Image.Image) -> Image.Image:
    image.load()  # Pillow turns a TIFF here, and drops its tag
    if (turn := _upright_turn(image)) is not None:
        image = image.transpose(turn)
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _open_without_metadata(data: bytes) -> Image.Image:
    """Pillow refuses a whole JPEG or PNG for one damaged block of metadata, so leave them out."""
    png = data.startswith(b"\x89PNG")
    at, exif = 8 if png else 2, b""
    picture = bytearray(data[:at])
    while at < len(data) and (png or (data[at] == 0xFF and data[at + 1] != _JPEG_SCAN)):
        head = data[at : at + 4]
        size = 12 + int.from_bytes(head) if png else 2 + int.from_bytes(head[2:])
        block, at = data[at : at + size], at + size
        if block[4:8] in (b"eXIf", b"Exif"):
            exif = block[8:-4] if png else block[4:]
        if (block[4:8] in _PNG_PICTURE) if png else (block[1] not in _JPEG_METADATA):
            picture += block
    image = Image.open(io.BytesIO(picture + data[at:]), formats=("JPEG", "PNG"))
    image.info["exif"] = exif
    return image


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
        except _DAMAGE as error:
            unknown = isinstance(error, Image.UnidentifiedImageError)
            cause = "it is damaged, or is not an image" if unknown else str(error)
    if (suffix := Path(source).suffix.lower()) in _UNSUPPORTED:
        cause = f"{suffix} is not supported; export it as JPEG"
    with suppress(*_DAMAGE):
        return _upright_rgb(_open_without_metadata(Path(source).read_bytes()))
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


def has_photo_ending(name: str | Path) -> bool:
    return os.path.splitext(name)[1].lower() in _PHOTOS | _UNSUPPORTED


def is_photo(path: Path) -> bool:
    """By its ending, or failing that by its contents."""
    if has_photo_ending(path):
        return True
    with open(path, "rb") as file:
        try:
            return bool(Image.open(file, formats=_FORMATS))
        except _DAMAGE as error:  # a photo that is damaged further on will be named when it is read
            return not isinstance(error, Image.UnidentifiedImageError | ValueError)


def is_text(given: Any) -> bool:
    """Whether this is a string that does not name a photo."""
    return isinstance(given, str) and not (
        is_photo(Path(given)) if os.path.isfile(given) else has_photo_ending(given)
    )
