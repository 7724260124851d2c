"""Carrying a study's budgets and thresholds over to the data that `--dataset` names."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from attacks.settings import Norm
from bench.config import names
from bench.config.settings import parse_value
from bench.data import DataFacts
from bench.measure.protocol import usual_budgets
from defenses import DEFENSES

TRAINING_BUDGETS = [
    f"{name}.{d.budget_setting}" for name, d in DEFENSES.items() if d.budget_setting
]
SHARED_SCOPES = {defense.settings_scope for defense in DEFENSES.values()} - {""}


def overlap(one: str, other: str) -> bool:
    """Say whether two keys can reach the same setting, as under a shared and a single scope."""
    (ours, _, field), (theirs, _, same) = (names.fold(key).rpartition(".") for key in (one, other))
    wider, narrower = sorted([ours, theirs], key=len)
    shared = wider in SHARED_SCOPES and narrower.startswith(wider)
    return field == same and (ours == theirs or shared)


@dataclass(frozen=True)
class Scaling:
    """Maps one dataset's two default values to the other's, and interpolates the rest."""

    written: DataFacts
    used: DataFacts

    def eps(self, eps: float, norm: Norm = "linf") -> float:
        ours, theirs = (usual_budgets(facts, norm) for facts in (self.written, self.used))
        if ours == theirs:
            return eps
        if eps > ours[1]:
            return round(eps * theirs[1] / ours[1], 12)
        return round(float(np.interp(eps, (0, *ours), (0, *theirs))), 12)

    def setting(self, key: str, value: Any) -> Any:
        number = parse_value(value) if isinstance(value, str) else value
        if not isinstance(number, int | float) or number < 0:
            return value
        if names.find(key, TRAINING_BUDGETS):
            return value if self.written.eps == self.used.eps else self.eps(number)
        # A setting may be an absolute threshold on one dataset, and a percentile on the other.
        anchors = {
            name: (float(own), float(theirs.removesuffix("%")))
            for name, own in self.written.settings.items()
            if not isinstance(own, str)
            and (theirs := str(self.used.settings.get(name))).endswith("%")
        }
        if not any(overlap(key, name) for name in anchors):
            return value
        thresholds, shares = zip((0, 0), *sorted(anchors.values()), strict=True)
        if number > thresholds[-1]:  # The share above it halves as the threshold doubles.
            return f"{100 - (100 - shares[-1]) * thresholds[-1] / number:.3g}%"
        return f"{np.interp(number, thresholds, shares):.3g}%"
