"""The Fourier heat map (Yin et al. 2019): the error under a wave of each frequency."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import torch
from annotated_types import Ge, Gt, Le
from torch import Tensor

from attacks import streams
from bench.errors import InputError
from bench.measure.copies import CopiesMeasurement, CopiesUnit
from bench.measure.protocol import Protocol
from bench.measure.spec import EnsembleSpec
from bench.store.cache import Store
from reports.records import Headline
from reports.sections.fourier import FOURIER, FourierMap

YIN = """@inproceedings{yin2019fourier,
  title = {A {F}ourier Perspective on Model Robustness in Computer Vision},
  author = {Yin, Dong and Gontijo Lopes, Raphael and Shlens, Jonathon and Cubuk, Ekin D.
            and Gilmer, Justin},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2019}
}"""
SHORTEST_SIDE = 4


@dataclass(frozen=True)
class Waves:
    """The error of the ensemble and of each member under a wave of each frequency."""

    strength: Annotated[float, Gt(0), Le(1)] = 0.125
    """A wave's root mean square. On 32×32 pixels, 0.125 is an L2 length of 4 in each channel."""
    side: Annotated[int, Ge(SHORTEST_SIDE), Le(64)] = 32
    """The most frequencies along a side of the map. Those of larger images are evenly spaced."""


@dataclass(frozen=True, eq=False)
class FourierUnit(CopiesUnit[Waves]):
    name = FOURIER

    @cached_property
    def axes(self) -> list[list[int]]:
        """The rows' and the columns' frequencies, in cycles over the image, centred on 0."""
        lengths = self.spec.facts.shape[1:]
        side = min(self.settings.side, *lengths)
        steps = range(-(side // 2), side - side // 2)
        return [[int(step * length / side) for step in steps] for length in lengths]

    @cached_property
    def waves(self) -> tuple[Tensor, Tensor]:
        """The distinct frequencies, and each cell's place among them. A frequency and its mirror
        are the same wave, which is measured once."""
        _, height, width = self.spec.facts.shape
        rows, columns = self.axes
        cells = [
            min((u % height, v % width), (-u % height, -v % width)) for u in rows for v in columns
        ]
        frequencies, places = torch.tensor(cells).unique(dim=0, return_inverse=True)
        return frequencies, places.view(len(rows), len(columns))

    @property
    def copies(self) -> int:
        return len(self.waves[0])

    def make_copies(self, image: Tensor, index: int, numbers: Tensor, keys: Tensor) -> Tensor:
        channels, height, width = image.shape
        u, v = self.waves[0].to(image.device)[numbers].T[..., None, None]
        down, across = (torch.arange(length, device=image.device) for length in (height, width))
        waves = torch.cos(
            math.tau * (u * down[:, None] % height / height + v * across % width / width)
        )
        waves *= self.settings.strength / waves.square().mean((1, 2), keepdim=True).sqrt()
        return (image + streams.signs(keys, (channels, 1, 1)) * waves[:, None]).clamp(0, 1)

    def outcome(self, answers: Tensor, label: int) -> Tensor:
        return answers != label


class FourierMapping(CopiesMeasurement[FourierUnit]):
    name = FOURIER
    record_type = FourierMap
    settings_type = Waves

    @staticmethod
    def make_unit(spec: EnsembleSpec, protocol: Protocol, settings: dict[str, Any]) -> FourierUnit:
        if min(spec.facts.shape[1:]) < SHORTEST_SIDE:
            raise InputError(f"{FOURIER} needs images with sides of {SHORTEST_SIDE} or more.")
        return FourierUnit(spec, protocol.expensive_count, Waves(**settings))

    def record(self, store: Store) -> FourierMap:
        notes, columns = self.unit.read(store)
        wrong = columns["outcomes"].sum(0)[:, self.unit.waves[1]]
        accuracy = 1 - float(wrong[0].double().mean()) / self.unit.count
        return FourierMap(
            **self.common_fields([notes]),
            rows=self.unit.axes[0],
            columns=self.unit.axes[1],
            wrong=wrong[0].tolist(),
            members_wrong=wrong[1:].tolist(),
            headlines=[Headline(attack=FOURIER, share=accuracy)],
            citations=[YIN],
        )
