"""`torch.compile` for the plain training passes, with CUDA graphs on a GPU.

Compiled code is trusted only once it has matched the plain network on the first batch.
"""

import os
import shutil
import sysconfig
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from bench.devices.seeding import seeded
from bench.models.tuning import forward_operations
from bench.store.units import LONG_STEPS
from bench.train.loop import Trainer

# Forward operations in one unit. Past this, two cores train for about five minutes, and
# compiling, which takes one, saves two.
WORTH_COMPILING = 8e12
# A CUDA graph is warmed up by its first call, recorded by its second, and then replayed.
CHECKED_CALLS = {"cpu": 1, "cuda": 4}
# Relative errors. Rounding flips some ReLUs, while a stale or wrong result is off by about 1.
TOLERANCES = {"float32": 0.1, "bfloat16": 0.5}

Forward = Callable[[Tensor], Tensor]


class Compilation:
    """The compiled forms of a trainer's members. If one fails, all give way to the plain ones."""

    def __init__(self, trainer: Trainer, tell: Callable[[str], None]) -> None:
        self.trainer, self.tell = trainer, tell
        # With torch's own random numbers, dropout draws what it would draw uncompiled.
        options = {"fallback_random": True, "triton.cudagraphs": trainer.device.type == "cuda"}
        self.compiled: dict[nn.Module, Forward] = {
            member: torch.compile(member.forward, dynamic=False, options=dict(options))
            for member in trainer.members
        }
        self.checked = False

    def begin_step(self) -> None:
        """The last step's gradients lie in memory that the graphs are about to use again."""
        self.trainer.optimizer.zero_grad()
        torch.compiler.cudagraph_mark_step_begin()

    def call(self, member: nn.Module, x: Tensor) -> Tensor:
        try:
            if self.compiled and not self.checked:
                self._check(x)
                self.checked = True
            if self.compiled:
                return self.compiled[member](x).clone()  # A graph writes over its last output.
        except Exception as error:
            self.compiled = {}
            reason = str(error).strip().partition("\n")[0]
            self.tell(f"Training goes on without torch.compile, which failed: {reason}")
        logits: Tensor = member(x)
        return logits

    def _check(self, batch: Tensor) -> None:
        tolerance = TOLERANCES[self.trainer.config.recipe.precision]
        for call in range(CHECKED_CALLS[batch.device.type]):
            x = batch.roll(call, 0)  # So that replaying an earlier input would show.
            for member, compiled in self.compiled.items():
                torch.compiler.cudagraph_mark_step_begin()
                plain, fast = (_trial(member, forward, x) for forward in (member, compiled))
                for name, expected in plain.items():
                    error, size = (fast[name] - expected).norm(), expected.norm()
                    if not error <= tolerance * size:
                        raise ValueError(f"its {name} differ from the plain network's.")
        torch.compiler.cudagraph_mark_step_begin()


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
        if plain and len(x) == self.compilation.trainer.config.recipe.batch_size:
            return self.compilation.call(self.member, x)
        logits: Tensor = self.member(x)
        return logits


def _trial(member: nn.Module, forward: Forward, x: Tensor) -> dict[str, Tensor]:
    """All that a training pass yields. The buffers and the generators are left as they were."""
    parameters = [each for each in member.parameters() if each.requires_grad]
    before = [(buffer, buffer.clone()) for buffer in member.buffers()]
    try:
        with seeded(0, x.device):
            logits = forward(x)
        with torch.autocast(x.device.type, enabled=False):
            loss = logits.float().log_softmax(-1)[:, 0].mean()
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        moved = [now - was for now, was in before if now.is_floating_point()]
        found = {"logits": [logits], "gradients": gradients, "running statistics": moved}
        return {
            name: torch.cat([tensor.detach().float().flatten() for tensor in tensors])
            for name, tensors in found.items()
            if tensors
        }
    finally:
        for buffer, was in before:
            buffer.data.copy_(was)  # Unseen by autograd, which may hold it for an earlier pass.


def speed_up(
    trainer: Trainer, asked: bool | None, *, ours: bool, tell: Callable[[str], None] = print
) -> None:
    """Unasked, only our own networks and losses are compiled."""
    if asked or (asked is None and ours and has_compiler() and _pays(trainer)):
        compilation = Compilation(trainer, tell)
        trainer.callers = [CompiledMember(member, compilation) for member in trainer.members]
        trainer.begin_step = compilation.begin_step


def has_compiler() -> bool:
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return shutil.which(os.environ.get("CXX", "g++")) is not None and headers.exists()


def _pays(trainer: Trainer) -> bool:
    recipe = trainer.config.recipe
    passes = len(trainer.members) * len(trainer.labels) * recipe.epochs
    if trainer.device.type == "cuda":
        return passes / recipe.batch_size >= LONG_STEPS and find_spec("triton") is not None
    image = torch.zeros(1, *trainer.config.task.shape)
    return forward_operations(trainer.members[0], image) * passes > WORTH_COMPILING
