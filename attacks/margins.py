"""How far an ensemble is from being fooled."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from attacks.combiners import Combiner

_SLACK = 1e-4
_BISECTIONS = 12


def wrong_classes(scores: Tensor, y: Tensor) -> Tensor:
    """Scores (…×N×k) with the true class at −∞; zero would outrank every log-probability."""
    return scores.scatter(-1, _column(scores, y), -math.inf)


def score_of(scores: Tensor, classes: Tensor) -> Tensor:
    """Each image's score (…×N×k) for one class."""
    return scores.gather(-1, _column(scores, classes)).squeeze(-1)


def strongest_rivals(scores: Tensor, y: Tensor, count: int = 9) -> Tensor:
    """Each image's strongest wrong classes in order, `count` of them or all that there are."""
    return wrong_classes(scores, y).topk(min(count, scores.shape[-1] - 1)).indices


def margin(scores: Tensor, y: Tensor) -> Tensor:
    """The true class's lead over the strongest wrong one."""
    return score_of(scores, y) - wrong_classes(scores, y).amax(-1)


def safe_margin(logits: Tensor, y: Tensor, combiner: Combiner) -> Tensor:
    """The real rule's margin, negative only if no member's rounding errors could undo it."""
    logits = logits.detach().float()
    slack = _SLACK * logits.nan_to_num(neginf=0).abs().amax(-1, keepdim=True)
    return margin(combiner(logits.scatter_add(-1, _column(logits, y), slack)), y)


@torch.no_grad()
def shift_margin(logits: Tensor, y: Tensor, combiner: Combiner) -> Tensor:
    """How much every member's logit for the true class must lose for the real decision to tie.

    For one network it is the usual margin, and for a vote the deciding member's. Unlike the
    ensemble's own margin it does not saturate, so it says how near an image is to breaking.
    """
    leads = wrong_classes(logits, y).neg() + score_of(logits, y)[..., None]
    # Below `low` every member is right; above `high` they all prefer one wrong class.
    low, high = leads.amin((0, 2)), leads.amax(0).amin(-1)
    truth = F.one_hot(y, logits.shape[-1]).to(logits.dtype)
    for _ in range(_BISECTIONS if len(logits) > 1 else 0):
        middle = (low + high) / 2
        right = combiner(logits - middle[:, None] * truth).argmax(-1) == y
        low, high = torch.where(right, middle, low), torch.where(right, high, middle)
    return (low + high) / 2


def shift_loss(
    logits: Tensor, y: Tensor, combiner: Combiner, shift: Tensor, target: Tensor | None = None
) -> Tensor:
    """The sum of the wrong classes' leads once the true class has lost `shift`, held constant.

    With the shift margin the decision is then a tie, so the members that decide it weigh most.
    """
    scores = combiner.deciding_scores(logits - shift[:, None] * F.one_hot(y, logits.shape[-1]))
    if target is None:
        return -margin(scores, y).sum()
    return (score_of(scores, target) - score_of(scores, y)).sum()


def _column(scores: Tensor, classes: Tensor) -> Tensor:
    return classes.expand(scores.shape[:-1]).unsqueeze(-1)
