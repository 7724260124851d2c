"""Mixing images frequency by frequency. Amplitudes are of each channel's unnormalised DFT.

A real image's spectrum is symmetric, so half of it is enough, and the result is real.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.fft import fft2, irfft2, rfft2

Source = Literal["image", "noise", "adversarial"]
Bands = tuple[Source, Source, Source]
"""Where the amplitudes up to τ₁, up to τ₂ and above τ₂ come from."""

PERCENTILE_SAMPLE = 1_000_000


def mix(
    x: Tensor,
    bands: Bands,
    thresholds: Tensor,
    *,
    noise: Tensor | None = None,
    adversarial: Tensor | None = None,
    scatter_noise: bool = False,
) -> Tensor:
    """The mixed images, not yet clipped. A source that is not given leaves its band alone.

    With `scatter_noise`, the noise's band is emptied as usual, but the noise is added to as
    many frequencies chosen at random.
    """
    spectrum = rfft2(x)
    amplitude = spectrum.abs()
    high = amplitude > thresholds[1]
    low = (amplitude <= thresholds[0]) & ~high
    masks = (low, ~(low | high), high)

    def band_of(source: Source) -> Tensor:
        chosen = [mask for mask, name in zip(masks, bands, strict=True) if name == source]
        return torch.stack([torch.zeros_like(high), *chosen]).any(0)

    if adversarial is not None:
        spectrum = torch.where(band_of("adversarial"), rfft2(adversarial), spectrum)
    if noise is not None:
        emptied = band_of("noise")
        filled = _as_many_at_random(emptied, x) if scatter_noise else emptied
        spectrum = spectrum * ~emptied + rfft2(noise) * filled
    mixed: Tensor = irfft2(spectrum, s=x.shape[-2:])
    return mixed


def _as_many_at_random(band: Tensor, x: Tensor) -> Tensor:
    # White noise's power is exponentially distributed, and as symmetric as a mask must be.
    power = rfft2(torch.randn_like(x), norm="ortho").abs().square()
    chosen: Tensor = 1 - torch.exp(-power) < band.float().mean((-2, -1), keepdim=True)
    return chosen


def resolve_thresholds(thresholds: tuple[float | str, ...], images: Tensor) -> Tensor:
    """Amplitudes for thresholds that may be percentiles, as in `30%`, of the uint8 images."""
    if not any(isinstance(threshold, str) for threshold in thresholds):
        return torch.tensor(thresholds)
    sample = images[:: max(1, images.numel() // PERCENTILE_SAMPLE)]
    amplitudes = fft2(sample / 255).abs().flatten()

    def amplitude(threshold: float | str) -> float:
        if not isinstance(threshold, str):
            return threshold
        rank = max(1, round(percentage(threshold) / 100 * len(amplitudes)))
        return float(amplitudes.kthvalue(rank).values)

    return torch.tensor([amplitude(threshold) for threshold in thresholds])


def percentage(threshold: str) -> float:
    number = threshold.removesuffix("%")
    if number == threshold or not number.replace(".", "", 1).isdecimal() or float(number) > 100:
        raise ValueError(f"'{threshold}' is neither an amplitude nor a percentile such as 30%")
    return float(number)
