"""Which fast paths a trainer takes: compiled passes, and on a GPU whole steps as CUDA graphs."""

import os
import shutil
import sysconfig
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import torch

from bench.models.tuning import forward_operations
from bench.store.units import LONG_STEPS
from bench.train.captured import CapturedSteps
from bench.train.compiling import Compilation, CompiledMember
from bench.train.loop import Trainer

# Forward operations in one unit. Past this, two cores train for about five minutes, and
# compiling, which takes one, saves two.
WORTH_COMPILING = 8e12
CAPTURING_DEVICES = ("cuda",)


def speed_up(
    trainer: Trainer, asked: bool | None, *, ours: bool, log: Callable[[str], None] = print
) -> None:
    """Switch on the fast paths: by default, only for built-in networks and defenses.

    No check can show that a plug-in's Python will not take another branch at some later step.
    """
    if not (ours if asked is None else asked):
        return
    if asked or (has_compiler() and _compiling_pays(trainer)):
        compilation = Compilation(trainer, log)
        trainer.callers = [CompiledMember(member, compilation) for member in trainer.members]
    if trainer.device.type in CAPTURING_DEVICES:
        trainer.take_step = CapturedSteps(trainer, log, each_epoch=not ours)


def has_compiler() -> bool:
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return shutil.which(os.environ.get("CXX", "g++")) is not None and headers.exists()


def _compiling_pays(trainer: Trainer) -> bool:
    recipe = trainer.config.recipe
    passes = len(trainer.members) * len(trainer.labels) * recipe.epochs
    if trainer.device.type == "cuda":
        return passes / recipe.batch_size >= LONG_STEPS and find_spec("triton") is not None
    image = torch.zeros(1, *trainer.config.task.shape)
    return forward_operations(trainer.members[0], image) * passes > WORTH_COMPILING
