"""The unit that makes a defense's precomputed tensor, such as FDT's x′."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import BaseModel
from torch import Tensor

from bench.config.settings import as_json
from bench.devices.seeding import seeded
from bench.devices.timing import stopwatch
from bench.models.tuning import tuned_for_attacks
from bench.plugins.registry import Origin
from bench.store.cache import Store
from bench.store.units import Context, Unit
from bench.train.batches import to_float
from bench.train.train_unit import Cost, TrainUnit
from defenses.defense import Precomputed
from defenses.recipe import derive_seed
from reports.records import Settings
from reports.records.sealed import digest

# Fixed for each kind of device and size of image, since random starts are drawn batch by batch.
CPU_BATCH = 64
GPU_BATCH = 1024
"""At 32×32. Larger images get as many pixels."""


def batch_size(device: torch.device, shape: Sequence[int]) -> int:
    if device.type == "cpu":
        return CPU_BATCH
    return max(1, GPU_BATCH * 32 * 32 // max(32 * 32, shape[-2] * shape[-1]))


class Computed(BaseModel):
    costs: dict[str, Cost]
    """The costs of this unit and of its surrogate, by key."""


@dataclass(frozen=True, eq=False)
class PrecomputeUnit(Unit):
    kind: ClassVar[str] = "precomputed"

    wanted: Precomputed
    origin: Origin
    """The defense that asked for it."""
    surrogate: TrainUnit

    @property
    def plugins(self) -> Sequence[Origin]:
        return [self.origin, self.surrogate.setup.arch.origin]

    @property
    def title(self) -> str:
        return f"precompute {type(self.wanted).__name__}, seed {self.surrogate.setup.seed}"

    @property
    def needs(self) -> Sequence[Unit]:
        return [self.surrogate]

    @property
    def settings(self) -> Settings:
        given = self.surrogate.given
        return as_json(self.wanted) | ({"surrogate": given.digest} if given else {})

    @property
    def versions(self) -> dict[str, int]:
        setup = self.surrogate.setup
        # In version 1 of this case, the rows were those of other images.
        file_on_subset = self.surrogate.given and setup.images < setup.facts.train_images
        return {
            type(self.wanted).__name__: self.wanted.version,
            "precomputed rows": 2 if file_on_subset else 1,
        }

    def identity(self) -> object:
        name = type(self.wanted).__name__
        return [name, self.wanted.version, self.origin.source, self.settings, self.surrogate.key]

    def is_done(self, store: Store) -> bool:
        return store.header(self.path(store), Computed) is not None

    def costs(self, store: Store) -> dict[str, Cost]:
        return header.info.costs if (header := store.header(self.path(store), Computed)) else {}

    def tensor(self, store: Store) -> Tensor:
        return store.require(self.path(store), Computed)[1]["rows"]

    def run(self, context: Context) -> None:
        elapsed, device = stopwatch(context.device), context.device
        data = self.surrogate.setup.training_set()
        if not self.origin.builtin:
            data = copy.deepcopy(data)
        (member,) = self.surrogate.members(context.store)
        surrogate = tuned_for_attacks(member).to(device).requires_grad_(False)
        size, known = batch_size(device, data.images.shape), self.wanted.per_image(data).clone()
        rows, done = [], 0
        with seeded(derive_seed(data.seed, digest(self.settings)), device):
            while done < len(known):
                part = slice(done, done + size)
                try:
                    x, per_image = to_float(data.images[part].to(device)), known[part].to(device)
                    rows.append(self.wanted.compute(surrogate, x, per_image).detach().cpu())
                except torch.OutOfMemoryError:
                    if not (size := size // 2):
                        raise
                    context.store.log(f"Out of device memory: going on with batches of {size}.")
                    continue
                done += len(x)
                context.advance(done / len(known))
        if not self.origin.builtin:
            self.surrogate.setup.refuse_changes(data, type(self.wanted).__name__)
        own = Cost(role=self.kind, epochs=0, seconds=elapsed())
        info = Computed(costs=self.surrogate.costs(context.store) | {self.key: own})
        context.store.save(self.path(context.store), {"rows": torch.cat(rows)}, info)
