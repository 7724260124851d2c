"""Image files, decoded into arrays."""

import hashlib
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bench.data.dataset import File, Pixels, Resizing
from bench.data.pixels import check_size, resized_image
from bench.errors import InputError

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
    *(".heic", ".heif", ".avif", ".dcm"),  # not read, but to be refused rather than passed over
)
GREY_MODES = ("1", "L", "LA", "I;16", "I;16B")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and not is_hidden(name)


def decode_files(files: Sequence[File], resizing: Resizing | None, where: object) -> Pixels:
    """With one channel if every file is grey, and otherwise with three."""
    with _opened(files[0]) as first:
        plane_bytes = len(files) * math.prod(resizing.size if resizing else first.size)
    check_size(plane_bytes, where)  # at once, as counting channels may open every file
    channels = 1 if all(map(_is_grey, files)) else 3
    check_size(plane_bytes * channels, where)
    pixels = np.empty(0, np.uint8)
    for index, file in enumerate(files):
        with _opened(file) as opened:
            ImageOps.exif_transpose(opened, in_place=True)
            image = decode(opened, channels, resizing, file)
        if index == 0:
            pixels = np.empty((len(files), *image.shape), np.uint8)
        check_same_size(pixels[0], files[0], image, file)
        pixels[index] = image
    return pixels


def decode(image: Image.Image, channels: int, resizing: Resizing | None, where: object) -> Pixels:
    if image.mode in ("I", "F"):
        raise InputError(f"The scale of the pixels in {where} is unclear. Save it with 8 bits.")
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode == "P":  # Pillow warns if a palette's transparency is dropped in one step
        image = image.convert("RGBA")
    image = image.convert("L" if channels == 1 else "RGB")
    if resizing is not None:
        image = resized_image(image, resizing)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def check_same_size(first: Pixels, first_name: object, image: Pixels, name: object) -> None:
    if first.shape[1:] != image.shape[1:]:
        one, other = ("×".join(map(str, pixels.shape[1:])) for pixels in (first, image))
        raise InputError(
            f"The images have mixed sizes: {first_name} is {one} and {name} is {other} (height × "
            "width). Give --image-size to stretch them, and --resize too to scale and crop them."
        )


def file_digest(file: File) -> bytes:
    with _file_errors(file):
        return hashlib.sha256(file.read_bytes()).digest()


def _is_grey(file: File) -> bool:
    with _opened(file) as image:
        return image.mode in GREY_MODES


@contextmanager
def _opened(file: File) -> Iterator[Image.Image]:
    with _file_errors(file), file.open("rb") as stream:
        yield Image.open(stream, formats=_FORMATS)


@contextmanager
def _file_errors(file: File) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise InputError(
            f"{file} is damaged, or is in none of these image formats: {', '.join(_FORMATS)}."
        ) from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{file} is too large. {error}") from error
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"Cannot read {file}: {error.strerror or 'it is missing'}.") from error
    except (OSError, SyntaxError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file} is truncated or damaged ({error}).") from error
