"""The binarisation test (Zimmermann et al., 2022): plant an adversarial example, and seek it."""

import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from attacks.contract import Problem
from bench.measure.scoring import Scorer
from tests.attacks.masks import Masked

HARDNESS = 0.999
"""How far the boundary lies from the nearest inner point towards the planted one."""


class WithConstant(nn.Module):
    """A last feature of 1, which carries the bias through any sum of branches."""

    def forward(self, features):
        return nn.functional.pad(features, (0, 1), value=1.0)


def planted(head, body, mask, x, eps):
    """A two-class model that tells one corner of the ball from 999 inner points, or None."""
    body = nn.Sequential(body, WithConstant())
    inner = x + 0.95 * eps * (2 * torch.rand(998, *x.shape[1:]) - 1)
    points = torch.cat([x + eps * torch.randn_like(x).sign(), x, inner]).clamp(0, 1)
    with torch.no_grad():
        features = Masked(head, body, mask, by_hand=True)(points).double()
    varying, constant = features[:, :-1], features[0, -1]
    spread = varying.std(0) + 1e-3 * varying.std()
    fitted = LogisticRegression(C=100, max_iter=300, class_weight="balanced")
    fitted.fit((varying - varying.mean(0)) / spread, [1] + [0] * 999)
    weights = torch.tensor(fitted.coef_[0]) / spread
    scores = varying @ weights
    if scores[0] <= scores[1:].max():
        return None
    threshold = scores[1:].max().lerp(scores[0], HARDNESS)
    row = torch.cat([weights, -threshold[None] / constant]) * 5 / (threshold - scores[1])
    readout = nn.Linear(len(row), 2, bias=False)
    readout.weight.data = torch.stack([-row, row]).float() / 2
    return Masked(head, nn.Sequential(body, readout), mask)


def found(attack, head, body, mask, images, eps):
    """For each image that takes a planted example, whether the attack finds one."""
    torch.manual_seed(0)
    hits, y = [], torch.zeros(1, dtype=torch.long)
    for seed, x in enumerate(images.split(1)):
        if (model := planted(head, body, mask, x, eps)) is not None:
            scorer = Scorer([model], "softmax", 2, images[:4])
            proposal = attack.run(Problem(scorer.target, x, y, eps, "linf", [seed]))
            hits.append(bool(scorer.plain.decide(proposal.images) != y))
    return hits
