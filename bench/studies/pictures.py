"""The pictures of the `frequencies` layout, made by the code that training uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from bench.devices.choice import CPU
from bench.devices.seeding import seeded
from bench.measure.spec import EnsembleSpec
from bench.store.cache import Store, write_arrays
from bench.store.units import Context, Unit
from bench.train.batches import to_float
from bench.train.precomputed import PrecomputeUnit
from bench.train.train_unit import TrainUnit
from defenses.fdt.allocation import weaknesses
from defenses.fdt.spectrum import Bands, mix
from defenses.fdt.variants import Fdt
from defenses.inputs import Batch, Epoch
from reports.records.study_record import Allocation, Illustration

IMAGES, SHARES = 3, (20, 50, 80)
FIGURE_2 = {"members": 5, "classes": 3}


@dataclass(frozen=True, eq=False)
class Pictures(Unit):
    """Training images as the last epoch of each defense's first member would see them."""

    kind: ClassVar[str] = "pictures"

    members: tuple[TrainUnit, ...]
    """These members are not trained: only their precomputed images are needed."""

    @classmethod
    def of(cls, specs: Sequence[EnsembleSpec]) -> "Pictures":
        firsts = (spec.weights.needs[0] for spec in specs)
        return cls(tuple(unit for unit in firsts if isinstance(unit, TrainUnit)))

    @property
    def title(self) -> str:
        return f"draw the pictures of {self.members[0].setup.facts.name}"

    @property
    def needs(self) -> Sequence[Unit]:
        return [unit for member in self.members if (unit := _precomputed(member))]

    def identity(self) -> object:
        return [[member.key for member in self.members], IMAGES, SHARES]

    @property
    def stem(self) -> str:
        """The file's stem. `bench clean` would take a bare key for a deleted result's samples."""
        return f"{self.kind}-{self.key}"

    def path(self, store: Store) -> Path:
        return store.layout.samples / f"{self.stem}.npz"

    def is_done(self, store: Store) -> bool:
        return self.path(store).is_file() and not store.has_damaged_arrays(self.path(store))

    def run(self, context: Context) -> None:
        data = self.members[0].setup.training_set()
        with seeded(data.seed, CPU):
            views = [_view(member, context.store) for member in self.members]
            # Images that the most members train on, since a weak part may be dropped.
            seen = torch.bincount(torch.cat([indices for indices, _ in views]))
            index = seen.argsort(descending=True, stable=True)[:IMAGES]
            x = to_float(data.images[index])
            arrays = {
                "original": x,
                "low": torch.stack([with_noise(x, share / 100, high=False) for share in SHARES]),
                "high": torch.stack([with_noise(x, share / 100, high=True) for share in SHARES]),
                "transformed": torch.stack([transform(index) for _, transform in views]),
            }
        write_arrays(self.path(context.store), {k: v.detach().numpy() for k, v in arrays.items()})

    def illustration(self, labels: list[str]) -> Illustration:
        pairs = np.argwhere(~np.eye(FIGURE_2["classes"], dtype=bool))
        rng = np.random.default_rng(0)
        weak = weaknesses(pairs[:, 0], pairs[:, 1], **FIGURE_2, scheme="round-robin", rng=rng)
        directions = [[(j, h) for j, h in pairs[member].tolist()] for member in weak]
        return Illustration(
            dataset=self.members[0].setup.facts.name,
            pictures=self.stem,
            shares=list(SHARES),
            defenses=labels,
            allocation=Allocation(classes=FIGURE_2["classes"], weak=directions),
        )


def with_noise(x: Tensor, share: float, *, high: bool) -> Tensor:
    """Replace that share of each image's lowest or highest amplitudes with noise."""
    bands: Bands = ("image", "image", "noise") if high else ("noise", "noise", "image")
    amplitudes = torch.fft.fft2(x).abs().flatten(1)
    threshold = amplitudes.quantile(1 - share if high else share, dim=1).view(-1, 1, 1, 1)
    noise = Fdt.sigma * torch.randn_like(x)
    return mix(x, bands, torch.stack([threshold, threshold]), noise=noise).clamp(0, 1)


def _precomputed(member: TrainUnit) -> PrecomputeUnit | None:
    return (member.precomputed or {}).get(member.recipe.epochs - 1)


def _view(member: TrainUnit, store: Store) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Return the indices of the member's last epoch, and a function that transforms images."""
    config = member.trainer_config()
    data = config.data
    epoch = Epoch(config.task, data, config.task.epochs - 1, config.member)
    plan = config.defense.plan_epoch(epoch)
    unit = _precomputed(member)
    state = {**plan.state, **({"precomputed": unit.tensor(store)} if unit else {})}

    def transform(index: Tensor) -> Tensor:
        x = to_float(data.images[index])
        batch = Batch(x, data.labels[index], index, state, epoch, 0, 1.0, lambda: x.roll(1, 0))
        return config.defense.transform(batch)

    return torch.arange(len(data.labels)) if plan.indices is None else plan.indices, transform
