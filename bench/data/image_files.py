"""Lists of image files, decoded into arrays."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bench.data import labels, limits
from bench.data.records import Images, Pixels, Shape, Size
from bench.errors import InputError

File = Path | zipfile.Path

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
    *(".heic", ".heif", ".avif", ".dcm"),  # not read, but to be refused rather than passed over
)
_GREY_MODES = ("1", "L", "LA", "I;16", "I;16B")


@dataclass(frozen=True)
class Example:
    file: File
    class_name: str


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and not is_hidden(name)


def read_examples(
    train: Sequence[Example], test: Sequence[Example], size: Size | None, where: Path
) -> Images:
    for split, examples in (("training", train), ("test", test)):
        if not examples:
            raise InputError(f"{where}: the {split} split is empty.")
    y_train, y_test, class_names = labels.number_classes(
        np.array([example.class_name for example in train]),
        np.array([example.class_name for example in test]),
        where,
    )
    files = [example.file for example in (*train, *test)]
    with _opened(files[0]) as first:
        plane_bytes = len(files) * math.prod(size or first.size)
    limits.check_size(plane_bytes, where)  # at once, as counting channels may open every file
    channels = 1 if all(map(_is_grey, files)) else 3
    limits.check_size(plane_bytes * channels, where)
    pixels = _decode_all(files, channels, size)
    return Images(pixels[: len(train)], y_train, pixels[len(train) :], y_test, class_names)


def _decode_all(files: Sequence[File], channels: int, size: Size | None) -> Pixels:
    shape = _decode(files[0], channels, size).shape
    pixels = np.empty((len(files), *shape), np.uint8)
    for index, file in enumerate(files):
        image = _decode(file, channels, size)
        if image.shape != shape:
            raise InputError(
                f"The images have mixed sizes: {files[0]} is {_size_text(shape)} and {file} is "
                f"{_size_text(image.shape)} (height × width). Give --image-size to resize them."
            )
        pixels[index] = image
    return pixels


def _decode(file: File, channels: int, size: Size | None) -> Pixels:
    with _opened(file) as image:
        if image.mode in ("I", "F"):
            raise InputError(f"The scale of the pixels in {file} is unclear. Save it with 8 bits.")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255
            image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        elif image.mode == "P":  # Pillow warns if a palette's transparency is dropped in one step
            image = image.convert("RGBA")
        image = image.convert("L" if channels == 1 else "RGB")
        if size is not None:
            image = image.resize(size[::-1], Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _is_grey(file: File) -> bool:
    with _opened(file) as image:
        return image.mode in _GREY_MODES


@contextmanager
def _opened(file: File) -> Iterator[Image.Image]:
    try:
        with file.open("rb") as stream, Image.open(stream, formats=_FORMATS) as image:
            yield image
    except UnidentifiedImageError as error:
        raise InputError(
            f"{file} is damaged, or is in none of these image formats: {', '.join(_FORMATS)}."
        ) from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{file} is too large. {error}") from error
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"Cannot read {file}: {error.strerror or 'it is missing'}.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{file} is truncated or damaged ({error}).") from error


def _size_text(shape: Shape) -> str:
    return f"{shape[1]}×{shape[2]}"
