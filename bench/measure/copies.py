"""Measurements that show the model many changed copies of each image, and search for nothing."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from torch import Tensor

from attacks import streams
from bench.config.settings import as_json
from bench.devices.seeding import seeded
from bench.devices.timing import stopwatch
from bench.measure.chunked import ChunkedUnit, Columns, Work
from bench.measure.contract import Measurement
from bench.measure.protocol import Protocol
from bench.measure.spec import EnsembleSpec
from reports.records import Settings

TIMED_COPIES = 15

Chosen = TypeVar("Chosen")


@dataclass(frozen=True, eq=False)
class CopiesUnit(ChunkedUnit, Generic[Chosen]):
    """A subclass gives `copies`, `make_copies` and `outcome`.

    A randomised model is asked once about each copy, so a share of right answers estimates its
    expected accuracy.
    """

    settings: Chosen

    @property
    def parameters(self) -> dict[str, Any]:
        return as_json(self.settings)

    @abstractmethod
    def make_copies(self, image: Tensor, index: int, numbers: Tensor, keys: Tensor) -> Tensor:
        """Return the copies with these numbers of the C×H×W test image `index`.

        Each copy draws only from its own stream in `keys`, whatever batch it is in.
        """

    @abstractmethod
    def outcome(self, answers: Tensor, label: int) -> Tensor:
        """Reduce one image's answers to the row that is stored.

        `answers` has a class for each copy, from the ensemble and then from each member.
        """

    def passes(self) -> tuple[float, float]:
        return self.spec.members * self.copies, 0

    def seconds_beside_passes(self, device: torch.device) -> float:
        image = torch.rand(self.spec.facts.shape, device=device)
        timed = min(self.copies, TIMED_COPIES)
        numbers = torch.linspace(0, self.copies - 1, timed, device=device).long()
        for _ in range(2):  # The first round warms up.
            elapsed = stopwatch(device)
            self.make_copies(image, 0, numbers, numbers).cpu()
        return elapsed() * self.copies / timed

    def begin(self, work: Work) -> Columns:
        answers = torch.zeros(1 + len(work.scorer.plain.members), self.copies, dtype=torch.int64)
        row = self.outcome(answers, 0)
        outcomes = row.new_zeros(self.count, *row.shape)
        return {"eligible": torch.ones(self.count, dtype=torch.bool), "outcomes": outcomes}

    def do_chunk(self, work: Work, rows: Tensor, columns: Columns) -> None:
        columns["outcomes"][rows] = torch.stack([self._measure(work, row) for row in rows.split(1)])

    def _measure(self, work: Work, row: Tensor) -> Tensor:
        (image,), (label,) = work.batch(row)
        (seed,), index = self.image_seeds(work, row), work.images.indices[int(row)]
        key, answers = streams.keys_of([seed], image.device), []
        with seeded(seed, image.device):  # For the model's own draws.
            for numbers in torch.arange(self.copies, device=image.device).split(work.chunk_size):
                copies = self.make_copies(image, index, numbers, streams.substream(key, numbers))
                decisions, of_members = work.scorer.query(copies)
                answers.append(torch.cat([decisions[None], of_members]))
        return self.outcome(torch.cat(answers, 1).cpu(), int(label))


Copying = TypeVar("Copying", bound=CopiesUnit[Any])


@dataclass(frozen=True)
class CopiesMeasurement(Measurement, Generic[Copying]):
    """A subclass gives `make_unit` and `record`."""

    name: ClassVar[str]

    spec: EnsembleSpec
    unit: Copying
    changed: Settings

    @staticmethod
    @abstractmethod
    def make_unit(spec: EnsembleSpec, protocol: Protocol, settings: dict[str, Any]) -> Copying:
        """Plan the work, or raise an `InputError` if it cannot be done."""

    @classmethod
    def plan(cls, spec: EnsembleSpec, protocol: Protocol) -> Sequence[Self]:
        if (settings := protocol.named.get(cls.name)) is None:
            return []
        return [cls(spec, cls.make_unit(spec, protocol, settings.values), settings.changed)]

    @property
    def units(self) -> Sequence[ChunkedUnit]:
        return [self.unit]

    @property
    def parameters(self) -> dict[str, Any]:
        settings = {"settings": self.unit.parameters, "changed": self.changed}
        return {"method": self.name, **settings, "shortened": False}
