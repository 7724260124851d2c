"""Image files and arrays in any ordinary form, turned into N×C×H×W and resized."""

import hashlib
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from bench.data.dataset import AnyResizing, File, ModelTransform, Pixels, Resizing
from bench.errors import InputError

GIB = 2**30
MAX_BYTES = 32 * GIB
_CHUNK_VALUES = 2**22
_ROUNDING = 0.5 / 255  # this far outside [0, 1] still rounds to a valid byte
_NEARLY_BLACK = 16  # the white of 4-bit images, and of 12 bits that are stored in 16
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
    *(".heic", ".heif", ".avif", ".dcm"),  # not read, but to be refused rather than passed over
)
GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")


def check_size(decoded_bytes: int, where: object) -> None:
    if decoded_bytes > MAX_BYTES:
        raise InputError(
            f"{where} would take {decoded_bytes / GIB:,.1f} GiB once decoded, and the limit is "
            f"{MAX_BYTES // GIB} GiB. Use fewer or smaller images or, to evaluate a model, give "
            "the test images alone."
        )


def check_brightness(pixels: Pixels, where: str) -> None:
    brightest = float(pixels.max()) * (1 if pixels.dtype == np.uint8 else 255)
    if brightest <= _NEARLY_BLACK:
        raise InputError(
            f"{where} are all but black: the brightest pixel is {brightest:.3g} of 255. Were they "
            "divided by 255 twice, saved with more bits than they use, or drawn on transparency? "
            "Scale them so that white is 255, or 1.0 in floats."
        )


def chunks(images: NDArray[Any]) -> Iterator[slice]:
    """Yield slices of a few megabytes, so that no temporary is as large as the dataset."""
    step = max(1, _CHUNK_VALUES // images[0].size)
    return (slice(start, start + step) for start in range(0, len(images), step))


def _axis_order(shape: tuple[int, ...], where: str) -> tuple[int, ...]:
    """Find the transposition that puts the channels, if any, before height and width."""
    if len(shape) == 3:
        return 0, 1, 2
    if len(shape) != 4:
        raise InputError(
            f"{where} has shape {shape}. Images must be N×H×W, N×C×H×W or N×H×W×C: "
            "reshape them if they are flattened."
        )
    _, first, middle, last = shape
    # From the strongest sign of a channel axis to the weakest.
    for channels_first, channels_last in (
        (first in (1, 3), last in (1, 3)),
        (first <= 4, last <= 4),
        (first < middle == last, last < middle == first),
    ):
        if channels_first != channels_last:
            return (0, 1, 2, 3) if channels_first else (0, 3, 1, 2)
    raise InputError(f"{where} has shape {shape}, where the channels could be first or last.")


def as_pixels(images: NDArray[Any], where: str, *, keep_floats: bool) -> Pixels:
    """Convert to N×C×H×W bytes. With `keep_floats`, floats in [0, 1] become float32 instead."""
    if images.size == 0:
        raise InputError(f"{where} is empty.")
    if images.dtype.kind not in "biuf":
        raise InputError(f"{where} has the type {images.dtype}, where real numbers are needed.")
    images = images.transpose(_axis_order(images.shape, where))
    if images.ndim == 3:
        images = images[:, np.newaxis]
    scale = _scale_to_bytes(images, where)
    if images.dtype == np.uint8:
        # Reshaped so that a single channel has ordinary strides, or torch sees channels last.
        return np.ascontiguousarray(images).ravel().reshape(images.shape)
    floats = keep_floats and images.dtype.kind == "f" and scale == 255
    pixels = np.empty(images.shape, np.float32 if floats else np.uint8)
    for part in chunks(images):
        values = images[part].astype(np.float32)
        pixels[part] = values.clip(0, 1) if floats else np.rint(values * scale)
    return pixels


def without_opaque_alpha(*splits: Pixels) -> list[Pixels]:
    if all(x.shape[1] == 4 and x[:, 3].min() == (255 if x.itemsize == 1 else 1) for x in splits):
        return [x[:, :3].copy() for x in splits]
    return list(splits)


def keeps_pixels(resizing: AnyResizing, size: tuple[int, ...]) -> bool:
    """Whether images of this size stay as they are. Only --resize crops them all the same."""
    return resizing.size == size and not (isinstance(resizing, Resizing) and resizing.shorter_side)


def resized(pixels: Pixels, resizing: AnyResizing | None, where: object) -> Pixels:
    if resizing is None or keeps_pixels(resizing, pixels.shape[2:]):
        return pixels
    check_size(pixels[:, :, 0, 0].nbytes * math.prod(resizing.size), where)
    if isinstance(resizing, ModelTransform):  # The libraries take whole pictures, as bytes.
        result = np.stack([_transformed(image, resizing) for image in pixels])
        return result if pixels.dtype == np.uint8 else result.astype(np.float32) / 255
    result = np.empty((*pixels.shape[:2], *resizing.size), pixels.dtype)
    for plane in np.ndindex(pixels.shape[:2]):
        result[plane] = np.asarray(_resized_image(Image.fromarray(pixels[plane]), resizing))
    return result if pixels.dtype == np.uint8 else result.clip(0, 1)  # against rounding


def _transformed(image: Pixels, transform: ModelTransform) -> Pixels:
    planes = image if image.dtype == np.uint8 else np.rint(image * 255).astype(np.uint8)
    picture = Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0))
    return decode(picture, len(planes), transform, "an array")


def _resized_image(image: Image.Image, resizing: AnyResizing) -> Image.Image:
    if keeps_pixels(resizing, (image.height, image.width)):
        return image
    if isinstance(resizing, ModelTransform):
        return resizing.apply(image).convert(image.mode)
    rows, columns = height, width = resizing.size
    if shorter := resizing.shorter_side:
        width, height = (int(shorter * side / min(image.size)) for side in image.size)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    top, left = round((height - rows) / 2), round((width - columns) / 2)
    return image.crop((left, top, left + columns, top + rows))


def channel_statistics(pixels: Pixels) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Mean and standard deviation in [0, 1]. Integer sums make them the same on every machine."""
    count = pixels[:, 0].size
    means, deviations = [], []
    for channel in pixels.swapaxes(0, 1):
        total = int(channel.sum(dtype=np.uint64))
        squares = sum(
            int(np.square(channel[part], dtype=np.uint16).sum(dtype=np.uint64))
            for part in chunks(channel)
        )
        means.append(total / count / 255)
        # Models divide by this, so a constant channel gets 1.
        deviations.append((count * squares - total**2) ** 0.5 / count / 255 or 1.0)
    return tuple(means), tuple(deviations)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and not is_hidden(name)


def decode_files(files: Sequence[File], resizing: AnyResizing | None, where: object) -> Pixels:
    """Decode to one channel if every file is grey, and otherwise to three."""
    with _opened(files[0]) as first:
        plane_bytes = len(files) * math.prod(resizing.size if resizing else first.size)
    check_size(plane_bytes, where)  # at once, as counting channels may open every file
    channels = 1 if all(map(_is_grey, files)) else 3
    check_size(plane_bytes * channels, where)
    pixels = np.empty(0, np.uint8)
    for index, file in enumerate(files):
        with _opened(file) as opened:
            _refuse_stack(opened, file)
            _turn_upright(opened)
            image = decode(opened, channels, resizing, file)
        if index == 0:
            pixels = np.empty((len(files), *image.shape), np.uint8)
        check_same_size(pixels[0], files[0], image, file)
        pixels[index] = image
    return pixels


def decode(
    image: Image.Image, channels: int, resizing: AnyResizing | None, where: object
) -> Pixels:
    # Pillow opens a 16-bit PGM as 32-bit integers, and its own conversion clips at 255.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise InputError(f"The scale of the pixels in {where} is unclear. Save it with 8 bits.")
    elif image.mode == "P":  # Pillow warns if a palette's transparency is dropped in one step
        image = image.convert("RGBA")
    image = image.convert("L" if channels == 1 else "RGB")
    if resizing is not None:
        image = _resized_image(image, resizing)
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


def _turn_upright(image: Image.Image) -> None:
    image.load()
    with suppress(SyntaxError, ValueError, struct.error):  # Viewers too ignore damaged EXIF.
        exif = image.getexif()
        for tag in set(exif) - {ExifTags.Base.Orientation}:
            del exif[tag]  # Pillow would write it back, and fails if it is mistyped.
        ImageOps.exif_transpose(image, in_place=True)


def _refuse_stack(image: Image.Image, file: File) -> None:
    """Refuse a TIFF of several slices or bands. Smaller pages are only previews."""
    if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
        size = image.size
        image.seek(1)
        if image.size == size:
            raise InputError(f"{file} is a stack of images. Save each page as a file of its own.")
        image.seek(0)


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
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise InputError(f"{file} is truncated or damaged ({error}).") from error


def _scale_to_bytes(images: NDArray[Any], where: str) -> int:
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        raise InputError(f"{where} contains NaN or infinity.")
    if images.dtype.kind in "iu":
        if (low, high) == (0, 1):
            raise InputError(
                f"{where} holds only the integers 0 and 1, which is all but black on a scale of "
                "255. Were floats cast without scaling? Save black-and-white images as bool."
            )
        if low >= 0 and high <= 255:
            return 1
    elif low > -_ROUNDING and high < 1 + _ROUNDING:
        return 255
    # Bytes cast to floats. Dark ones could as well be on another scale, such as 0 to 16.
    elif low >= 0 and 128 <= high <= 255 and not any((images[p] % 1).any() for p in chunks(images)):
        return 1
    cause = (
        "The pixels look normalised: undo that, as it is a step of the model (--mean, --std)."
        if low < 0
        else "The scale of the pixels is unclear."
    )
    raise InputError(
        f"{where} runs from {low:g} to {high:g}. {cause} Give uint8, or floats in [0, 1]."
    )
