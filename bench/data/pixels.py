"""Arrays of images in any ordinary form, turned into uint8 N×C×H×W."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.records import Pixels, Size
from bench.errors import InputError

_CHUNK_VALUES = 2**22
_ROUNDING = 0.5 / 255  # this far outside [0, 1] still rounds to a valid byte


def chunks(images: NDArray[Any]) -> Iterator[slice]:
    """Slices of a few megabytes, so that no temporary is as large as the dataset."""
    step = max(1, _CHUNK_VALUES // images[0].size)
    return (slice(start, start + step) for start in range(0, len(images), step))


def axis_order(shape: tuple[int, ...], where: str) -> tuple[int, ...]:
    """The transposition that puts the channels, if there are any, before height and width."""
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


def as_pixels(images: NDArray[Any], where: str) -> Pixels:
    images = images.transpose(axis_order(images.shape, where))
    if images.ndim == 3:
        images = images[:, np.newaxis]
    scale = _scale_to_bytes(images, where)
    if images.dtype == np.uint8:
        # Reshaped so that a single channel has ordinary strides, or torch sees channels last.
        return np.ascontiguousarray(images).ravel().reshape(images.shape)
    pixels = np.empty(images.shape, np.uint8)
    for part in chunks(images):
        pixels[part] = np.rint(images[part].astype(np.float32) * scale)
    return pixels


def resized(pixels: Pixels, size: Size) -> Pixels:
    from PIL import Image

    if pixels.shape[2:] == size:
        return pixels
    result = np.empty((*pixels.shape[:2], *size), np.uint8)
    for plane in np.ndindex(pixels.shape[:2]):
        image = Image.fromarray(pixels[plane]).resize(size[::-1], Image.Resampling.BILINEAR)
        result[plane] = np.asarray(image)
    return result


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
        "The pixels look normalised: undo that, as the models normalise their own inputs."
        if low < 0
        else "The scale of the pixels is unclear."
    )
    raise InputError(
        f"{where} runs from {low:g} to {high:g}. {cause} Save uint8, or floats in [0, 1]."
    )
