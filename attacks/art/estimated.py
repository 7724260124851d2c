"""SPSA, which ART lacks, as an ART attack that asks for nothing but outputs."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from art.attacks import EvasionAttack
from art.estimators import BaseEstimator
from art.estimators.classification import ClassifierMixin
from numpy.typing import NDArray
from torch import Tensor

from attacks.art.classifier import Array, ArtClassifier
from attacks.findings import is_late
from attacks.geometry import RandomStreams, clip_to_box
from attacks.margins import margin

_PAIRS_AT_ONCE = 64
_CLEARLY_WRONG = -1e-3  # a margin that rounding errors cannot undo


class SPSAAttack(EvasionAttack):  # type: ignore[misc]
    """Adam on the margin, with gradients estimated from pairs of opposite random queries.

    The estimator never sees more than `batch_size` images at once, and no more than that or
    64 pairs are held in memory. After `generate`, `late` marks the images that fell near the end.
    """

    attack_params: ClassVar[list[str]] = [
        *EvasionAttack.attack_params,
        *("eps", "max_iter", "samples", "delta", "learning_rate", "stop_early", "batch_size"),
    ]
    _estimator_requirements = (BaseEstimator, ClassifierMixin)

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        eps: float,
        max_iter: int,
        samples: int,
        delta: float,
        learning_rate: float,
        stop_early: bool,
        batch_size: int,
    ) -> None:
        super().__init__(estimator=estimator)
        self.eps = eps
        self.max_iter = max_iter
        self.samples = samples
        self.delta = delta
        self.learning_rate = learning_rate
        self.stop_early = stop_early
        self.batch_size = batch_size

    def generate(self, x: Array, y: NDArray[np.int64], *, seeds: Sequence[int], **_: Any) -> Array:
        """Attack images in [0, 1], given their class indices and a seed for each."""
        device = self.estimator.device if isinstance(self.estimator, ArtClassifier) else "cpu"
        clean, labels = torch.tensor(x, device=device), torch.tensor(y, device=device)
        streams = RandomStreams(seeds)
        result, moving = clean.clone(), clean.clone()
        optimiser = torch.optim.Adam([moving], lr=self.learning_rate)
        moving.grad = torch.zeros_like(moving)
        rows = torch.arange(len(clean), device=device)
        self.late = torch.zeros_like(rows, dtype=torch.bool)
        for step in range(1, self.max_iter + 1):
            for group in rows.split(max(1, self.batch_size // self.samples)):
                moving.grad[group] = self._estimate(moving[group], labels[group], streams, group)
            optimiser.step()
            moving.copy_(clip_to_box(moving, clean, self.eps))
            result[rows] = moving[rows]
            if self.stop_early:
                fell = self._margins(result[rows], labels[rows]) < _CLEARLY_WRONG
                self.late[rows[fell]] = is_late(step, self.max_iter)
                rows = rows[~fell]
                if not len(rows):
                    break
        return result.cpu().numpy()

    def _estimate(
        self, images: Tensor, labels: Tensor, streams: RandomStreams, rows: Tensor
    ) -> Tensor:
        pairs, total = self.samples // 2, torch.zeros_like(images)
        for done in range(0, pairs, _PAIRS_AT_ONCE):
            count = min(_PAIRS_AT_ONCE, pairs - done)
            signs = streams.uniform(rows, (count, *images.shape[1:])).round_().mul_(2).sub_(1)
            queries = images.unsqueeze(1) + self.delta * torch.cat([signs, -signs], 1)
            margins = self._margins(
                queries.clamp_(0, 1).flatten(0, 1), labels.repeat_interleave(2 * count)
            )
            ahead, behind = margins.view(len(images), 2, count).unbind(1)
            total += torch.einsum("np,np...->n...", (ahead - behind).nan_to_num(0, 0, 0), signs)
        return total / (2 * self.delta * pairs)

    def _margins(self, images: Tensor, labels: Tensor) -> Tensor:
        if isinstance(self.estimator, ArtClassifier):
            return margin(self.estimator.query(images, self.batch_size), labels)
        scores = self.estimator.predict(images.numpy(), batch_size=self.batch_size)
        return margin(torch.from_numpy(scores), labels)
