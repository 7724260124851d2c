"""ARC (Dbouk and Shanbhag, 2022), the attack on ensembles that answer with one random member."""

import torch
from torch import Tensor

from attacks.contract import Problem
from attacks.margins import score_of, wrong_classes
from attacks.threat import TINY, Linf, per_image

_ROUNDS = 20
_RIVALS = 4
_OVERSHOOT = 0.05
_OBSERVED_DRAWS = 256


@torch.no_grad()
def arc(problem: Problem) -> Tensor:
    """Take the members in turn, and keep each step that does not raise the expected accuracy."""
    model, x, y, threat = problem.model, problem.x, problem.y, problem.threat
    radius = problem.eps if isinstance(threat, Linf) else problem.eps / 4
    chances = _chances(problem)

    def accuracy(images: Tensor) -> Tensor:
        return chances @ (model.member_logits(images).argmax(-1) == y).float()

    images, lowest = x, accuracy(x)
    for _ in range(_ROUNDS):
        change = torch.zeros_like(x)
        for turn, member in enumerate(chances.argsort(descending=True)):
            distance, normal, towards = _nearest_boundary(problem, images, member)
            along = per_image((normal * change).flatten(1).sum(1))
            crossing = radius / (radius - distance) * (along + distance).abs() + _OVERSHOOT * radius
            tried = change + crossing.where((distance < radius) & (turn > 0), radius) * towards
            tried = radius * tried / per_image(threat.size(tried)).clamp(min=TINY)
            found = accuracy(threat.project(images + tried, x))
            change, lowest = tried.where(per_image(found <= lowest), change), found.minimum(lowest)
        images = threat.project(images + change, x)
    return images


def _chances(problem: Problem) -> Tensor:
    """The combiner's own statement, or else how often its scores are nearest to each member's."""
    logits, combiner = problem.model.member_logits(problem.x), problem.model.combiner
    if (stated := combiner.member_chances()) is not None:
        return stated.to(logits)
    logits = logits + torch.randn_like(logits)  # Members that agree could not be told apart.
    drawn = torch.stack([combiner(logits) for _ in range(_OBSERVED_DRAWS)]).softmax(-1)
    gaps = torch.stack([(drawn - member).abs().sum(-1) for member in logits.softmax(-1)])
    return (gaps == gaps.amin(0)).float().mean((1, 2))


@torch.enable_grad()
def _nearest_boundary(problem: Problem, images: Tensor, member: Tensor) -> list[Tensor]:
    """The distance to a linearised member's boundary, its normal, and the unit step across it."""
    leaf = images.detach().requires_grad_()
    logits = problem.model.member_logits(leaf).index_select(0, member[None])[0]
    predicted, boundaries = logits.argmax(-1), []
    rivals = wrong_classes(logits, predicted).topk(min(_RIVALS, logits.shape[-1] - 1)).indices
    for rival in rivals.T:
        lead = score_of(logits, predicted) - score_of(logits, rival)
        gradient = torch.autograd.grad(lead.sum(), leaf, retain_graph=True)[0].nan_to_num(0, 0, 0)
        towards = problem.threat.direction(-gradient, problem.x)
        slope = per_image((-gradient * towards).flatten(1).sum(1)).clamp(min=TINY)
        boundaries.append((per_image(lead.detach()) / slope, gradient / slope, towards))
    tables = [torch.stack(each) for each in zip(*boundaries, strict=True)]
    nearest = tables[0].argmin(0, keepdim=True)
    return [table.take_along_dim(nearest, 0)[0] for table in tables]
