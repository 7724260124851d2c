"""Accuracy on held-out images after each epoch. It leaves the weights and the generators alone."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.combiners import Combiner, as_combiner
from attacks.step import jitter, sign_ascent
from bench.data import DataSource, load
from bench.devices.precision import full_float32
from bench.devices.seeding import seeded
from bench.train.batches import to_float
from bench.train.loop import Trainer, predicting_modules
from defenses.gradients import evaluating
from defenses.prediction import Preprocessed
from reports.records import Monitored

IMAGES = 256
STEPS = 10


@dataclass(frozen=True)
class Monitor:
    source: DataSource
    images: int
    eps: float
    rule: str

    def extend(self, earlier: Monitored | None, trainer: Trainer, epochs: int) -> Monitored:
        """Add to `earlier` the accuracies of the model that would be kept if training ended now."""
        config, device, kept = trainer.config, trainer.device, trainer.result()
        own = nn.ModuleDict(predicting_modules(config.defense, config.task, config.data.seed))
        own.update({name: kept.pop(name) for name in own if name in kept})
        parts: dict[str, Any] = dict(own.to(device).items())
        members = list(kept.values())
        if "preprocessor" in parts:
            members = [Preprocessed(parts["preprocessor"], member) for member in members]
        combiner = as_combiner(parts.get("combiner", self.rule))

        _, pixels, labels, _ = load(self.source).attacked(self.images)
        batches = (torch.from_numpy(a).split(config.recipe.batch_size) for a in (pixels, labels))
        right = torch.zeros(2, device=device)
        with seeded(0, device), full_float32(device), evaluating(kept, own):
            for x, y in zip(*batches, strict=True):
                right += self._count(members, combiner, to_float(x.to(device)), y.to(device))
        clean, robust = (count / self.images for count in right.tolist())
        if earlier is None or earlier.eps != self.eps:
            earlier = Monitored(images=self.images, eps=self.eps, epochs=[], clean=[], robust=[])
        return Monitored(
            images=self.images,
            eps=self.eps,
            epochs=[*earlier.epochs, epochs],
            clean=[*earlier.clean, clean],
            robust=[*earlier.robust, robust],
        )

    def _count(self, members: list[nn.Module], combiner: Combiner, x: Tensor, y: Tensor) -> Tensor:
        """How many of the images are right, and how many of those stay right under PGD."""

        def logits(images: Tensor) -> Tensor:
            return torch.stack([member(images) for member in members])

        attacked = sign_ascent(
            lambda near: F.cross_entropy(combiner.stand_in(logits(near)), y, reduction="sum"),
            x,
            eps=self.eps,
            step_size=2.5 * self.eps / STEPS,
            steps=STEPS,
            start=jitter(x, self.eps),
        )
        with torch.no_grad():
            clean, robust = (combiner(logits(each)).argmax(-1) == y for each in (x, attacked))
        return torch.stack([clean.sum(), (clean & robust).sum()])


def log_to_tensorboard(folder: Path, loss: float, monitored: Monitored) -> None:
    """Log the last epoch, if TensorBoard is installed, in place of an earlier try's."""
    if find_spec("tensorboard") is None:
        return
    from torch.utils.tensorboard import SummaryWriter

    epoch = monitored.epochs[-1]
    scalars = {
        "loss": loss,
        "accuracy/clean": monitored.clean[-1],
        "accuracy/robust": monitored.robust[-1],
    }
    with SummaryWriter(folder, purge_step=epoch) as writer:
        for name, value in scalars.items():
            writer.add_scalar(name, value, epoch)
