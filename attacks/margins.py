"""How far an ensemble is from being fooled."""

import math

import torch
from torch import Tensor

from attacks.combiners import Combiner, one_hot

_SLACK = 1e-4
_USUAL_LOGIT = 10
_ROUNDING = 4 * torch.finfo(torch.float32).eps
_BISECTIONS = 12


def wrong_classes(scores: Tensor, y: Tensor) -> Tensor:
    """Scores (…×N×k) with the true class at −∞; zero would outrank every log-probability."""
    return scores.scatter(-1, _column(scores, y), -math.inf)


def score_of(scores: Tensor, classes: Tensor) -> Tensor:
    """Each image's score (…×N×k) for one class."""
    return scores.gather(-1, _column(scores, classes)).squeeze(-1)


def margin(scores: Tensor, y: Tensor) -> Tensor:
    """The true class's lead over the strongest wrong one."""
    return score_of(scores, y) - wrong_classes(scores, y).amax(-1)


def is_right(logits: Tensor, y: Tensor, rule: Combiner) -> Tensor:
    """From D×M×N×k logits, D×N: False only if no rounding error could undo the mistake.

    An exact tie comes from outputs with few values, and rounding does not move those.
    """
    logits = logits.detach().float()
    top = logits.amax(-1)
    slack = _SLACK * top.abs().clamp(max=_USUAL_LOGIT) + _ROUNDING * top.abs()
    slack = slack * (score_of(logits, y) < top)
    favoured = logits.scatter_add(-1, _column(logits, y), slack[..., None])
    scores: Tensor = rule(favoured.transpose(0, 1).flatten(1, 2))
    return (scores.argmax(-1).view(-1, len(y)) == y) | top.isnan().any(1)


@torch.no_grad()
def shift_margin(logits: Tensor, y: Tensor, combiner: Combiner) -> Tensor:
    """How much every member's logit for the true class must lose for the real decision to tie.

    For one network it is the usual margin, and for a vote the deciding member's. Unlike the
    ensemble's own margin it does not saturate, so it says how near an image is to breaking.
    """
    leads = wrong_classes(logits, y).neg() + score_of(logits, y)[..., None]
    # Below `low` every member is right; above `high` they all prefer one wrong class.
    low, high = leads.amin((0, 2)), leads.amax(0).amin(-1)
    truth = one_hot(y, logits)
    for _ in range(_BISECTIONS if len(logits) > 1 else 0):
        middle = (low + high) / 2
        right = combiner(logits - middle[:, None] * truth).argmax(-1) == y
        low, high = torch.where(right, middle, low), torch.where(right, high, middle)
    return (low + high) / 2


def _column(scores: Tensor, classes: Tensor) -> Tensor:
    return classes.expand(scores.shape[:-1]).unsqueeze(-1)
