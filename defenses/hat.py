"""HAT: TRADES's loss + γ·CE(z(x + 2(x′−x)), ỹ), where ỹ is a normal network's class for x′."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional as F

from attacks.settings import NonNegative
from defenses.inputs import Batch
from defenses.trades import Trades


@dataclass(frozen=True)
class Hat(Trades):
    """Helper-based adversarial training: TRADES, without a margin wider than the budget needs."""

    citation: ClassVar[str] = """@inproceedings{rade2022reducing,
  title = {Reducing Excessive Margin to Achieve a Better Accuracy vs. Robustness Trade-off},
  author = {Rade, Rahul and Moosavi-Dezfooli, Seyed-Mohsen},
  booktitle = {International Conference on Learning Representations},
  year = {2022}}"""

    beta: NonNegative = 2.5
    gamma: NonNegative = 0.5
    """The weight of the helper images' cross-entropy."""
    helper: str = "same"
    """The model that labels them: an architecture, `same` for the members', or a weights file."""

    def frozen_network(self) -> str:
        return self.helper

    def loss_at(self, member: nn.Module, batch: Batch, adversarial: Tensor) -> Tensor:
        assert batch.frozen is not None
        labels = batch.frozen(adversarial).argmax(-1)
        doubled = batch.x + 2 * (adversarial - batch.x)  # Not clipped, as published.
        trades = super().loss_at(member, batch, adversarial)
        return trades + self.gamma * F.cross_entropy(member(doubled), labels)
