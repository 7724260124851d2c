"""Certificates by randomised smoothing (Cohen et al. 2019)."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from annotated_types import Gt, Le, Lt
from torch import Tensor

from attacks import streams
from attacks.behaviour import depends_on_batch
from attacks.settings import Positive
from bench.measure.chunked import Work
from bench.measure.copies import CopiesMeasurement, CopiesUnit
from bench.measure.protocol import Protocol
from bench.measure.spec import EnsembleSpec
from bench.store.cache import Store
from reports.records import Headline
from reports.sections.certificates import CERTIFY, Certificates, certified_share

COHEN = """@inproceedings{cohen2019certified,
  title = {Certified Adversarial Robustness via Randomized Smoothing},
  author = {Cohen, Jeremy and Rosenfeld, Elan and Kolter, J. Zico},
  booktitle = {International Conference on Machine Learning},
  year = {2019}
}"""
HEADLINE_RADII = (0, 1, 2, 3)
"""Multiples of σ. A radius that the samples cannot certify is left out."""

Draws = Annotated[int, Gt(0), Le(10**7)]


@dataclass(frozen=True)
class Smoothing:
    """Each image's certified L2 radius, for the model's commonest answer under Gaussian noise."""

    sigma: Positive = 0.25
    """The noise's standard deviation, on pixels in [0, 1]."""
    samples: Draws = 100_000
    """Noisy copies that bound the probability of the chosen class."""
    selection: Draws = 100
    """Further copies that choose the class."""
    alpha: Annotated[float, Gt(0), Lt(0.5)] = 0.001
    """The largest chance that an image's certificate is wrong."""

    def __post_init__(self) -> None:
        if self.alpha < 0.5**self.samples:
            raise ValueError(f"{self.samples} samples can certify nothing at alpha={self.alpha}")

    def radius(self, hits: int) -> float | None:
        """The radius for a class that this many samples gave, or None to abstain."""
        from scipy.special import betaincinv, ndtri

        # The lower bound of Clopper and Pearson.
        least = betaincinv(hits, self.samples - hits + 1, self.alpha) if hits else 0
        return self.sigma * float(ndtri(least)) if least >= 0.5 else None


@dataclass(frozen=True, eq=False)
class SmoothingUnit(CopiesUnit[Smoothing]):
    name = CERTIFY

    @property
    def copies(self) -> int:
        return self.settings.selection + self.settings.samples

    def images_at_once(self, work: Work, sample: Tensor) -> int:
        """The bound needs independent answers. A model may draw once for a whole batch, or let
        the batch's images affect each other."""
        members = work.scorer.plain.members
        if work.scorer.randomised or any(depends_on_batch(each, sample) for each in members):
            return 1
        return super().images_at_once(work, sample)

    def make_copies(self, image: Tensor, index: int, numbers: Tensor, keys: Tensor) -> Tensor:
        return image + self.settings.sigma * streams.normal(keys, image.shape)

    def outcome(self, answers: Tensor, label: int) -> Tensor:
        choosing, counted = answers[0].tensor_split([self.settings.selection])
        chosen = choosing.bincount().argmax()
        return torch.stack([chosen, (counted == chosen).sum()])


class Certification(CopiesMeasurement[SmoothingUnit]):
    name = CERTIFY
    record_type = Certificates
    settings_type = Smoothing

    @staticmethod
    def make_unit(
        spec: EnsembleSpec, protocol: Protocol, settings: dict[str, Any]
    ) -> SmoothingUnit:
        return SmoothingUnit(spec, protocol.expensive_count, Smoothing(**settings))

    def record(self, store: Store) -> Certificates:
        (notes, columns), smoothing = self.unit.read(store), self.unit.settings
        images, (predicted, hits) = self.unit.images(), columns["outcomes"].T.tolist()
        labels, radii = images.labels.tolist(), list(map(smoothing.radius, hits))
        largest = smoothing.radius(smoothing.samples) or 0
        headlines = [
            Headline(
                attack=f"{CERTIFY} (smoothed)",
                share=certified_share(labels, predicted, radii, radius),
                eps=radius,
                norm="l2",
            )
            for multiple in HEADLINE_RADII
            if (radius := round(multiple * smoothing.sigma, 12)) <= largest
        ]
        return Certificates(
            **self.common_fields([notes]),
            indices=images.indices,
            labels=labels,
            predicted=predicted,
            hits=hits,
            radii=radii,
            largest_radius=largest,
            headlines=headlines,
            citations=[COHEN],
        )
