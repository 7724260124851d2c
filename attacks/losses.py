"""The losses that attacks raise, each with one value for each image."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from attacks.combiners import Combiner, gap, one_hot
from attacks.contract import Problem
from attacks.margins import margin, score_of, shift_margin, wrong_classes
from attacks.search import Trials


def cross_entropy(logits: Tensor, rule: Combiner, trials: Trials) -> tuple[Tensor, Tensor]:
    loss = F.cross_entropy(rule.stand_in(logits), trials.y, reduction="none")
    return loss, -loss


def mora_loss(
    logits: Tensor, y: Tensor, rule: Combiner, beta: float | Tensor, target: Tensor | None = None
) -> Tensor:
    """The cross-entropy of a mix: `beta` of the reweighed members, and the ensemble's output."""
    ensemble = rule.stand_in(logits)
    with torch.no_grad():
        rival = wrong_classes(ensemble, y).argmax(-1) if target is None else target
        softened = (rule.mora_gamma * logits).softmax(-1)
        of_rival = score_of(softened, rival)
        weights = of_rival * (1 + score_of(softened, y) - of_rival)
        if rule.mora_skips_fooled:
            weights *= logits.argmax(-1) == y
        weights = weights.unsqueeze(-1)
        temperature = (gap(logits).amax(0) / 10).clamp(min=1)
    members = (weights * logits).sum(0) / (temperature * (weights.sum(0) + 1e-8))
    ensemble = ensemble / gap(ensemble).clamp(min=torch.finfo().eps)
    mixed = beta * members + (1 - beta) * ensemble
    if target is None:
        return F.cross_entropy(mixed, y, reduction="none")
    return -F.cross_entropy(mixed, target, reduction="none")


def shift_loss(
    logits: Tensor, y: Tensor, rule: Combiner, shift: Tensor, target: Tensor | None = None
) -> Tensor:
    """A wrong class's lead once the true class has lost `shift`, which is held constant.

    With the shift margin the decision is then a tie, so the members that decide it weigh most.
    """
    scores = rule.deciding_scores(logits - shift[:, None] * one_hot(y, logits))
    return -margin(scores, y) if target is None else score_of(scores, target) - score_of(scores, y)


class Runs:
    """A run of MORA's loss for each β, or with none a run of the shift loss.

    With `targets`, which holds classes for each image, those runs are made towards each class.
    """

    def __init__(
        self, problem: Problem, betas: Sequence[float] = (), targets: Tensor | None = None
    ) -> None:
        self.betas = [problem.x.new_full((1, 1), beta) for beta in betas]
        self.targets = targets

    def __len__(self) -> int:
        return max(1, len(self.betas)) * (1 if self.targets is None else self.targets.shape[1])

    def loss(self, logits: Tensor, rule: Combiner, trials: Trials) -> tuple[Tensor, Tensor]:
        shift, target = shift_margin(logits, trials.y, rule), None
        if self.targets is not None:
            target = self.targets[trials.image, trials.run // max(1, len(self.betas))]
        if not self.betas:
            return shift_loss(logits, trials.y, rule, shift, target), shift
        beta = torch.cat(self.betas)[trials.run % len(self.betas)]
        return mora_loss(logits, trials.y, rule, beta, target), shift


@torch.no_grad()
def clean_standing(problem: Problem, rivals: int = 9) -> tuple[Tensor, Tensor]:
    """Each clean image's shift margin, and its strongest wrong classes in order."""
    answers = [problem.model.answer(x) for x in problem.x.split(problem.batch_size)]
    logits, rule = torch.cat([answer.guide.mean(0) for answer in answers], 1), answers[0].rule
    ranked = wrong_classes(rule.stand_in(logits), problem.y).topk(min(rivals, logits.shape[-1] - 1))
    return shift_margin(logits, problem.y, rule), ranked.indices
