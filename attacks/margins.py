"""How far an ensemble is from being fooled."""

import math

from torch import Tensor

from attacks.combiners import Combiner

_SLACK = 1e-4


def wrong_classes(scores: Tensor, y: Tensor) -> Tensor:
    """Scores (…×N×k) with the true class at −∞; zero would outrank every log-probability."""
    return scores.scatter(-1, _column(scores, y), -math.inf)


def score_of(scores: Tensor, classes: Tensor) -> Tensor:
    """Each image's score (…×N×k) for one class."""
    return scores.gather(-1, _column(scores, classes)).squeeze(-1)


def margin(scores: Tensor, y: Tensor) -> Tensor:
    """The true class's lead over the strongest wrong one."""
    return score_of(scores, y) - wrong_classes(scores, y).amax(-1)


def safe_margin(logits: Tensor, y: Tensor, combiner: Combiner) -> Tensor:
    """The real rule's margin, negative only if no member's rounding errors could undo it."""
    logits = logits.detach().float()
    slack = _SLACK * logits.nan_to_num(neginf=0).abs().amax(-1, keepdim=True)
    return margin(combiner(logits.scatter_add(-1, _column(logits, y), slack)), y)


def _column(scores: Tensor, classes: Tensor) -> Tensor:
    return classes.expand(scores.shape[:-1]).unsqueeze(-1)
