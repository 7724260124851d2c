"""The harness's side of an attack: it checks the proposed images and scores them itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.combiners import Combiner
from attacks.contract import Problem
from attacks.probe import is_randomised
from attacks.target import Target
from bench.errors import BenchError
from bench.models.tuning import tuned_for_attacks

GRADIENT_DRAWS = 20
SCORING_REPEATS = 25
ROUNDING = 1e-6


@dataclass(frozen=True)
class Verdict:
    predicted: Tensor
    member_hits: Tensor
    """N×M: which members are right."""


class Scorer:
    def __init__(
        self, members: Sequence[nn.Module], rule: str | Combiner, classes: int, sample: Tensor
    ) -> None:
        self.plain = Target(members, rule, classes).to(sample.device)
        randomised = self.plain.combiner.random or is_randomised(members, sample)
        self.repeats = SCORING_REPEATS if randomised else 1
        self.target = attacked_form(members, rule, classes, GRADIENT_DRAWS if randomised else 1)
        """What attacks see."""

    @torch.no_grad()
    def score(self, x: Tensor, y: Tensor) -> Verdict:
        """By the real rule, on the untouched model. Right means right in most of the repeats."""
        logits = [self.plain.member_logits(x) for _ in range(self.repeats)]
        if not all(draw.isfinite().all() for draw in logits):
            raise BenchError("the model gave NaN or infinite logits, which cannot be scored")
        decisions = torch.stack([self.plain.combiner(draw).argmax(-1) for draw in logits])
        counts = F.one_hot(decisions, self.plain.classes).sum(0)
        right = 2 * (decisions == y).sum(0) > self.repeats
        commonest_mistake = counts.scatter(1, y[:, None], -1).argmax(-1)
        hits = torch.stack([draw.argmax(-1) == y for draw in logits]).sum(0)
        predicted = torch.where(right, y, commonest_mistake)
        return Verdict(predicted.cpu(), (2 * hits > self.repeats).T.cpu())


def attacked_form(
    members: Sequence[nn.Module], rule: str | Combiner, classes: int, draws: int = 1
) -> Target:
    return Target([tuned_for_attacks(member) for member in members], rule, classes, draws)


def check_proposal(images: object, x: Tensor, problem: Problem) -> Tensor:
    """An attack that cheats is an error, never a broken image. `x` is the harness's own copy."""
    if not isinstance(images, Tensor) or images.shape != x.shape:
        raise BenchError(f"the attack must return a tensor of shape {tuple(x.shape)}")
    proposed = images.detach().to(x).contiguous()
    if not ((proposed >= 0) & (proposed <= 1)).all():
        raise BenchError("the attack proposed pixels that are NaN or outside [0, 1]")
    offsets = (proposed - x).flatten(1)
    if problem.norm == "linf":
        used, slack = float(offsets.abs().max()), ROUNDING
    else:
        used, slack = float(offsets.norm(dim=1).max()), ROUNDING * x[0].numel() ** 0.5
    if used > problem.eps + slack:
        raise BenchError(
            f"the attack moved an image by {used:.6g}, past its budget {problem.eps:g}"
        )
    return proposed
