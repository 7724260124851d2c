"""The usual names under which other people save a Wide ResNet, and a normalisation."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import torch

from bench.models.weight_files import State

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the standard deviation of each channel."""

_MEAN = re.compile(r"(|.*[._])(mean|mu)")
_WIDE_UNIT = re.compile(r"block([123])\.layer\.(\d+)\.")


def with_our_wide_resnet_names(state: State) -> State:
    """Rename TRADES's layout, which most papers use, to that of our `nn.Sequential`."""
    numbers = [int(found[2]) for key in state if (found := _WIDE_UNIT.search(key))]
    if not numbers:
        return state
    units = max(numbers) + 1
    ends = {"conv1": 0, "bn1": 3 * units + 1, "fc": 3 * units + 5}

    def renamed(key: str) -> str:
        if _WIDE_UNIT.search(key):
            key = key.replace("convShortcut", "shortcut")
            return _WIDE_UNIT.sub(lambda at: f"{(int(at[1]) - 1) * units + int(at[2]) + 1}.", key)
        return ".".join(str(ends.get(part, part)) for part in key.split("."))

    # TRADES's network saves a sub_block1 that it never calls.
    return {renamed(key): value for key, value in state.items() if "sub_block1." not in key}


def stored_normalisations(
    entries: Mapping[str, object], channels: int
) -> dict[tuple[str, str], Normalisation]:
    """Find each pair of a mean and a deviation of pixels in [0, 1], by their two keys."""
    found = {}
    for mean in filter(None, map(_MEAN.fullmatch, entries)):
        for std in entries.keys() & {f"{mean[1]}std", f"{mean[1]}sigma"}:
            with suppress(TypeError, ValueError, RuntimeError):
                means, stds = (_per_channel(entries[key], channels) for key in (mean[0], std))
                if 0 <= min(means) <= max(means) <= 1 and 0 < min(stds) <= max(stds) <= 1:
                    found[mean[0], std] = means, stds
    return found


def noted_normalisation(content: object, channels: int) -> Normalisation | None:
    """A checkpoint's entries `mean` and `std`, beside its state dict."""
    if not isinstance(content, Mapping):
        return None
    entries = {key: content.get(key) for key in ("mean", "std")}
    # A single number for a colour image may as well be a statistic of the accuracy.
    if channels > 1 and not isinstance(entries["mean"], Sequence | torch.Tensor):
        return None
    return stored_normalisations(entries, channels).get(("mean", "std"))


def _per_channel(values: object, channels: int) -> tuple[float, ...]:
    return tuple(torch.as_tensor(values).float().flatten().expand(channels).tolist())
