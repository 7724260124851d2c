"""Checking that weights belong to the built-in architecture whose keys they have.

Keys say nothing of activations or of how layers are joined. Batch norm's stored statistics do:
in the network that was trained, each layer's input still has about those statistics.
"""

from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn

from bench.errors import InputError
from bench.models.ensemble import Member, replace_activations
from bench.models.weight_files import State

OTHER_ACTIVATIONS = (nn.LeakyReLU(0.1), nn.GELU(), nn.SiLU())
PIXELS_TRIED = 16 * 32 * 32
# In standard deviations. Published ResNets have 0.05, and 0.12 on noisy images.
LARGEST_GAP = 0.25
CLEARLY_SMALLER = 0.85
KEPT_BY_A_BATCH = 0.9  # torch's default momentum


def confirm_architecture(member: Member, state: State, x: Tensor, arch: str, path: Path) -> None:
    """Ask for --arch if the statistics are far off, or if another activation fits them better."""
    x = x[: max(2, PIXELS_TRIED // x.shape[2:].numel())]
    means, deviations = _gaps(member, state, x)
    others = (_gaps(member, state, x, activation)[0] for activation in OTHER_ACTIVATIONS)
    lag = 2 * _initial_share(state)  # Early statistics also trail the changing weights.
    far_off = means + deviations > LARGEST_GAP + lag
    if far_off or any(gap < (CLEARLY_SMALLER - lag) * means for gap in others):
        raise InputError(
            f"{path} has the keys of {arch}, but its batch norm statistics suggest another "
            "network, such as one with another activation. Give yours with --arch file.py:factory, "
            f"or --relu-slope for leaky ReLUs. If it is {arch}, say so with --arch {arch}."
        )


def _initial_share(state: State) -> float:
    """Return the weight that the initial mean 0 and variance 1 still have in the statistics."""
    batches = [int(count) for key, count in state.items() if key.endswith("num_batches_tracked")]
    return KEPT_BY_A_BATCH ** max(batches) if any(batches) else 0


@torch.no_grad()
def _gaps(
    member: Member, state: State, x: Tensor, activation: nn.Module | None = None
) -> list[float]:
    """Return the typical distance of the layers' means, and deviations, from the stored ones."""
    # In training mode each layer normalises afresh, so unusual images shift only the first.
    network, gaps = deepcopy(member).train(), []
    if activation:
        replace_activations(network, nn.ReLU | nn.LeakyReLU, lambda _: activation)
    layers = {n: m for n, m in network.named_modules() if isinstance(m, nn.BatchNorm2d)}
    for layer in layers.values():
        layer.momentum = 1.0
    network(x)
    initial = _initial_share(state)
    for name, layer in list(layers.items())[1:]:
        mean, variance = (state[f"{name}.running_{part}"].float() for part in ("mean", "var"))
        if mean.any():
            found = layer.state_dict()
            shift = (1 - initial) * found["running_mean"] - mean
            spread = (1 - initial) * found["running_var"] + initial + layer.eps
            variance = variance + layer.eps
            gap = torch.stack([shift / variance.sqrt(), (spread / variance).log() / 2])
            gaps.append(gap.abs().median(1).values)
    return torch.stack(gaps).mean(0).tolist() if gaps else [0, 0]
