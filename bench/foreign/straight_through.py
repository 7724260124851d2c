"""`--straight-through`: attacks treat a named step as the identity."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from attacks.stand_ins import with_gradient_of
from bench.config import names
from bench.errors import InputError
from bench.foreign.classifier import answers, close, device_of
from bench.foreign.restoring import on_exit


class StraightThrough:
    """Calls a step as it is, and passes gradients back as if it changed nothing (BPDA)."""

    def __init__(self, step: Callable[..., Tensor], name: str) -> None:
        self.step, self.name = step, name
        self.was_called = False

    def __call__(self, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        self.was_called = True
        result = self.step(x.detach().clone(), *arguments, **options)
        if not isinstance(result, Tensor) or result.shape != x.shape:
            raise InputError(
                f"--straight-through needs a step that gives a tensor of its input's shape, and "
                f"'{self.name}' does not."
            )
        return with_gradient_of(x, result)


def attack_straight_through(models: Sequence[nn.Module], name: str) -> list[StraightThrough]:
    """Wrap each step of that name: a submodule's path or class, or the path of a method."""
    steps: list[tuple[nn.Module, str]] = []
    known: set[str] = set()
    for model in models:
        for path, module in model.named_modules():
            if isinstance(module, torch.jit.ScriptModule):
                continue
            known |= {path, type(module).__name__}
            owner, _, attribute = name.rpartition(".")
            method = getattr(module, attribute, None) if path == owner else None
            if name in (path, type(module).__name__):
                steps.append((module, "forward"))
            elif callable(method) and not isinstance(method, nn.Module):
                steps.append((module, attribute))
    if not steps:
        nearest = names.match(name, sorted(known - {""}), "step for --straight-through")
        return attack_straight_through(models, nearest)
    wrapped = []
    for module, attribute in dict.fromkeys(steps):
        own = vars(module)
        before = {attribute: own[attribute]} if attribute in own else {}
        wrapped.append(StraightThrough(getattr(module, attribute), name))
        own[attribute] = wrapped[-1]
        on_exit(partial(own.update, before))
        on_exit(partial(own.pop, attribute, None))
    return wrapped


def pass_gradients_through(name: str, members: Sequence[nn.Module], sample: Tensor) -> None:
    def outputs() -> list[Tensor]:
        return [answers(member, sample.to(device_of(member))) for member in members]

    before, repeated = outputs(), outputs()
    steps = attack_straight_through([member.get_submodule("model") for member in members], name)
    after = outputs()
    if not any(step.was_called for step in steps):
        raise InputError(f"--straight-through names '{name}', which the model never calls.")
    if all(map(close, before, repeated)) and not all(map(close, before, after)):
        raise InputError(
            f"--straight-through '{name}' would change the model's answers. The model must use "
            "what the step returns, and not what it does to its input."
        )
