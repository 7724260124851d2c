"""A short trial of a plug-in attack, which is compared before any of its work is reused."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from attacks.contract import Attack, Problem, Proposal
from attacks.settings import Norm
from attacks.target import Target
from bench.data import DataFacts
from bench.models.ensemble import Member
from bench.plugins.methods import Method
from bench.plugins.revisions import revise
from reports.records.sealed import digest

QUERIES = 30
EPS = 0.05


class _Enough(BaseException):
    """Ends the trial. It is no `Exception`, which the attack might catch."""


def revised_attack(
    method: Method[Attack], facts: DataFacts, norm: Norm, store: Path
) -> Method[Attack]:
    """Compare the first images that it shows to a small random ensemble, and its proposals."""
    if method.origin.builtin:
        return method
    shape, classes = facts.shape, len(facts.class_names)

    def ensemble(size: int) -> Target:
        def member() -> Member:
            layers = nn.Linear(math.prod(shape), 16), nn.Tanh(), nn.Linear(16, classes)
            return Member(nn.Sequential(nn.Flatten(), *layers), [0.5], [0.25])

        return Target([member() for _ in range(size)], "softmax", classes)

    def trial(device: torch.device) -> list[Tensor]:
        attack = method.build()
        shown: list[Tensor] = []
        model, x = ensemble(3).to(device), torch.rand(2, *shape).to(device)
        problem = Problem(
            model=model,
            x=x,
            y=model.decide(x),
            eps=EPS if attack.bounded else math.inf,
            norm=norm if norm in attack.norms else attack.norms[0],
            seeds=[0, 1],
            held_out=[ensemble(size).to(device) for size in attack.held_out()],
        )

        def watch(_: nn.Module, images: tuple[Tensor]) -> None:
            if len(shown) == QUERIES:
                raise _Enough
            with suppress(RuntimeError):  # Under `torch.func`, images have no values.
                shown.append(torch.tensor(images[0].detach().cpu().numpy()))

        model.members[0].register_forward_pre_hook(watch)
        with suppress(_Enough):
            answer = attack.run(problem)
            shown.append(answer.images if isinstance(answer, Proposal) else answer)
        return shown

    trials = {digest([method.identity, shape, classes, norm]): trial}
    return replace(method, origin=revise(method.origin, trials, store))
