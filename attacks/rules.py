"""The three ways in which members' logits (M×N×k) become the ensemble's answer."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

Rule = Literal["softmax", "logits", "vote"]


def log_mean_softmax(logits: Tensor) -> Tensor:
    # log(mean(softmax)) underflows to a NaN gradient on confident images.
    return logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))


def gap(scores: Tensor) -> Tensor:
    """The largest score minus the second, held constant, with the class axis kept."""
    top = scores.detach().topk(2, dim=-1).values
    return top[..., :1] - top[..., 1:]


def scores(logits: Tensor, rule: Rule) -> Tensor:
    """N×k scores whose largest entry is the ensemble's real decision."""
    if rule == "logits":
        return logits.mean(0)
    if rule == "softmax":
        return log_mean_softmax(logits)
    votes = F.one_hot(logits.argmax(-1), logits.shape[-1]).sum(0)
    # Half a vote at most, so the mean softmax only ever settles a tie.
    return votes + logits.softmax(-1).mean(0) / 2


def soft_scores(logits: Tensor, rule: Rule) -> Tensor:
    """Differentiable logits for attacks: the real scores, or a stand-in for a vote."""
    if rule == "vote":
        return log_mean_softmax(logits / gap(logits).clamp(min=torch.finfo().eps))
    return scores(logits, rule)
