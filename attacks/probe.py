"""A quick look at a model for the signs that its robustness is an illusion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.behaviour import depends_on_batch, is_squashed
from attacks.combiners import Combiner, gap
from attacks.contract import Finding, Problem
from attacks.findings import NAN_GRADIENTS, RANDOMISED, ZERO_GRADIENTS, masking
from attacks.margins import score_of, wrong_classes
from attacks.search import Search, Trials
from attacks.step import Memory, Position, Schedule
from attacks.survivors import Survivors
from attacks.target import Target
from attacks.threat import rescaled, unit_length

_ZERO_SHARE = 0.05
_SATURATED_GAP = 80  # float32's exponential underflows at about 87
_SATURATED_SHARE = 0.25
_UNBOUNDED_STEPS = 18
_UNBOUNDED_SHARE = 0.02

SATURATED = masking(
    "saturated-outputs",
    "The logits are so far apart that the softmax is exactly 0 or 1 on many images. The "
    "cross-entropy then has no gradient, so fgsm, bim, mim and pgd overstate the accuracy.",
)
SQUASHED = masking(
    "squashed-outputs",
    "The outputs have passed through a bounded function, such as a sigmoid, a tanh or a second "
    "softmax. That changes no decision but flattens the gradients, so the accuracy is too high.",
)
BATCH_DEPENDENT = Finding(
    "batch-dependent",
    "An image's outputs depend on the other images of its batch, so another batch size gives "
    "another accuracy, and attacks aim at a model that changes under them.",
    "Look for batch normalisation without running statistics, or one that ignores eval mode.",
)


@dataclass(frozen=True)
class Probe:
    findings: tuple[Finding, ...]
    measures: dict[str, float]


def probe(model: Target, x: Tensor, y: Tensor, seeds: Sequence[int]) -> Probe:
    """Check a model on some evaluation images, whether it gets them right or not."""
    logits, gradients, squashed = _member_gradients(model, x, y)
    flat = (gradients == 0).flatten(2).all(-1).any(0)
    saturated = (gap(logits) > _SATURATED_GAP).any(0)
    signs = {
        NAN_GRADIENTS: not gradients.isfinite().all(),
        ZERO_GRADIENTS: flat.float().mean() > _ZERO_SHARE,
        SATURATED: saturated.float().mean() > _SATURATED_SHARE,
        SQUASHED: squashed,
        RANDOMISED: model.randomised,
        BATCH_DEPENDENT: not model.noisy and any(depends_on_batch(m, x) for m in model.members),
    }
    findings = [finding for finding, seen in signs.items() if seen]
    findings += _unbounded_survivors(model, x, y, seeds, model.combiner(logits))
    measures = {"confidence": float(score_of(logits.softmax(-1), y).mean()), **_cosines(gradients)}
    return Probe(tuple(findings), {k: v for k, v in measures.items() if math.isfinite(v)})


@torch.enable_grad()
def _member_gradients(model: Target, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, bool]:
    """The members' logits, the directions of their cross-entropy gradients (M×N×C×H×W), and
    whether any member squashes its logits."""
    all_logits, gradients, squashed = [], [], False
    for member in model.members:
        leaf = x.detach().requires_grad_()
        logits = Target([member], "logits", model.classes, model.noisy)(leaf)
        # The cross-entropy is the softplus of these odds: the same direction, but it underflows.
        odds = wrong_classes(logits, y).logsumexp(-1) - score_of(logits, y)
        gradients.append(torch.autograd.grad(odds.sum(), leaf)[0])
        all_logits.append(logits.detach())
        squashed = squashed or bool(gradients[-1].any() and is_squashed(logits))
    return torch.stack(all_logits), torch.stack(gradients), squashed


def _cosines(gradients: Tensor) -> dict[str, float]:
    """Means over pairs of members and over the images on which both have a direction."""
    members, images = gradients.shape[:2]
    if members < 2:
        return {}
    units = unit_length(gradients.flatten(0, 1)).reshape(members, images, -1)
    first, second = torch.triu_indices(members, members, 1, device=gradients.device)
    has_direction = units.abs().sum(-1) > 0
    cosines = torch.einsum("and,bnd->abn", units, units)[first, second]
    cosines = cosines[has_direction[first] & has_direction[second]]
    return {
        "gradient_cosine": float(cosines.mean()),
        "gradient_cosine_abs": float(cosines.abs().mean()),
    }


def _unbounded_survivors(
    model: Target, x: Tensor, y: Tensor, seeds: Sequence[int], scores: Tensor
) -> list[Finding]:
    decisions = scores.argmax(-1)
    rows = (decisions == y).nonzero().squeeze(1)
    always_one_class = len(decisions.unique()) == 1 < len(y.unique())
    if always_one_class or not len(rows):
        return []
    problem = Problem(model, x, y, 1.0, "linf", seeds)
    climbed = Survivors(problem)
    search = Search(problem, _common_rival_loss, _Growing(), _UNBOUNDED_STEPS + 1, keeps_last=True)
    climbed.attack(search, "clean", among=decisions == y)
    survivors = int((model.decide(climbed.images[rows]) == y[rows]).sum())
    if survivors <= _UNBOUNDED_SHARE * len(rows):
        return []
    return [
        masking(
            "unbounded-survivors",
            f"{survivors} of {len(rows)} images survive a gradient attack that may change every "
            "pixel at will. No classifier is that robust, so its gradients do not guide attacks.",
        )
    ]


def _common_rival_loss(logits: Tensor, _: Combiner, trials: Trials) -> tuple[Tensor, Tensor]:
    """Pushes every member towards one wrong class."""
    rival = wrong_classes(logits.detach().mean(0), trials.y).argmax(-1)
    lead = (score_of(logits, rival) - score_of(logits, trials.y)).sum(0)
    return lead, -lead


class _Growing(Schedule):
    """Ever larger steps, with momentum."""

    def begin(self, images: Tensor) -> Memory:
        return (torch.zeros_like(images),)

    def move(self, at: Position, gradient: Tensor) -> tuple[Tensor, Memory]:
        velocity, length = at.memory[0] / 2 + rescaled(gradient), 0.02 * (at.step + 1)
        return at.threat.step(at.images, velocity, length.clamp(max=0.25), at.x), (velocity,)
