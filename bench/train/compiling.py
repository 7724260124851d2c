"""`torch.compile` for the plain training passes, where it pays for its start-up."""

import os
import shutil
import sysconfig
from pathlib import Path

import torch
from torch import Tensor, nn

from bench.models.tuning import forward_operations
from bench.train.loop import Trainer

# Forward operations in one unit. Past this, two cores train for about five minutes, and
# compiling, which takes one, saves two.
WORTH_COMPILING = 8e12


class CompiledMember(nn.Module):
    """Runs full batches of plain training compiled, and every other pass as it is.

    A pass that differentiates by the image may be differentiated twice, or be cut short at
    an inner layer, which a compiled graph cannot do.
    """

    def __init__(self, member: nn.Module, batch_size: int) -> None:
        super().__init__()
        self.member = member
        self.batch_size = batch_size
        self.compiled = torch.compile(member.forward, dynamic=False)

    def forward(self, x: Tensor) -> Tensor:
        plain = self.training and torch.is_grad_enabled() and not x.requires_grad
        logits: Tensor = (self.compiled if plain and len(x) == self.batch_size else self.member)(x)
        return logits


def speed_up(trainer: Trainer, asked: bool | None, *, ours: bool) -> None:
    """Unasked, only our own networks and losses are compiled, and only on a CPU."""
    if asked or (asked is None and ours and _pays(trainer)):
        batch_size = trainer.config.recipe.batch_size
        trainer.callers = [CompiledMember(member, batch_size) for member in trainer.members]


def has_compiler() -> bool:
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return shutil.which(os.environ.get("CXX", "g++")) is not None and headers.exists()


def _pays(trainer: Trainer) -> bool:
    if trainer.device.type != "cpu" or not has_compiler():
        return False
    image = torch.zeros(1, *trainer.config.task.shape)
    passes = len(trainer.members) * len(trainer.labels) * trainer.config.recipe.epochs
    return forward_operations(trainer.members[0], image) * passes > WORTH_COMPILING
