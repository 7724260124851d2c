"""`torch.compile` for the plain training passes, which fuses batch norm and the activations."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from bench.devices.seeding import seeded
from bench.errors import first_line
from bench.train.loop import Trainer
from bench.train.self_check import Results, flattened, require_agreement, undone

Forward = Callable[[Tensor], Tensor]


class Compilation:
    """The compiled forms of a trainer's members. If one fails, all give way to the plain ones."""

    def __init__(self, trainer: Trainer, log: Callable[[str], None]) -> None:
        self.recipe, self.log = trainer.config.recipe, log
        # With torch's own random numbers, dropout draws what it would draw uncompiled.
        self.compiled: dict[nn.Module, Forward] = {
            member: torch.compile(member.forward, dynamic=False, options={"fallback_random": True})
            for member in trainer.members
        }
        self.checked = False

    def call(self, member: nn.Module, x: Tensor) -> Tensor:
        try:
            if self.compiled and not self.checked:
                self._check(x)
                self.checked = True
            if self.compiled:
                return self.compiled[member](x)
        except Exception as error:
            self.compiled = {}
            self.log(f"Training goes on without torch.compile, which failed: {first_line(error)}")
        logits: Tensor = member(x)
        return logits

    def _check(self, x: Tensor) -> None:
        for member, compiled in self.compiled.items():
            plain, fast = (_trial(member, forward, x) for forward in (member, compiled))
            require_agreement(plain, fast, self.recipe.precision)


class CompiledMember(nn.Module):
    """Runs full batches of plain training compiled, and every other pass as it is.

    A pass that differentiates by the image may be differentiated twice, or be cut short at
    an inner layer, which a compiled graph cannot do.
    """

    def __init__(self, member: nn.Module, compilation: Compilation) -> None:
        super().__init__()
        self.member = member
        self.compilation = compilation

    def forward(self, x: Tensor) -> Tensor:
        plain = self.training and torch.is_grad_enabled() and not x.requires_grad
        if plain and len(x) == self.compilation.recipe.batch_size:
            return self.compilation.call(self.member, x)
        logits: Tensor = self.member(x)
        return logits


def _trial(member: nn.Module, forward: Forward, x: Tensor) -> Results:
    """Return all that a training pass yields, and leave the buffers and generators unchanged."""
    parameters = [each for each in member.parameters() if each.requires_grad]
    before = [(buffer, buffer.clone()) for buffer in member.buffers()]
    with undone(member.buffers(), x.device), seeded(0, x.device):
        logits = forward(x)
        with torch.autocast(x.device.type, enabled=False):
            loss = logits.float().log_softmax(-1)[:, 0].mean()
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        moved = [now - was for now, was in before if now.is_floating_point()]
        return flattened({"logits": [logits], "gradients": gradients, "running statistics": moved})
