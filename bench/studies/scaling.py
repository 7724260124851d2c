"""Carrying a study's budgets and thresholds over to the data that `--dataset` names."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.config import names
from bench.config.settings import parse_value
from bench.data import DataFacts
from defenses.fdt.spectrum import percentage

THRESHOLDS = ("tau1", "tau2")
TRAINING_BUDGETS = (
    *(f"{name}.eps" for name in ("pgd-at", "n-fgsm", "trades", "hat", "adp-at", "igat")),
    "dverge-at.at_eps",
)


@dataclass(frozen=True)
class Scaling:
    """The study's dataset's own two values become the other's, and the rest keep their order."""

    written: DataFacts
    used: DataFacts

    def eps(self, eps: float, norm: str = "linf") -> float:
        ours, theirs = (f.l2_eps if norm == "l2" else f.eps for f in (self.written, self.used))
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
        scope, _, field = key.rpartition(".")
        if names.fold(scope).startswith("fdt") and names.find(field, THRESHOLDS):
            return self._percentile(number) or value
        return value

    def _percentile(self, amplitude: float) -> str | None:
        """None unless the study's data has amplitudes as thresholds, and the other percentiles."""
        ours, theirs = (
            [f.settings[f"fdt.{t}"] for t in THRESHOLDS] for f in (self.written, self.used)
        )
        if isinstance(ours[0], str) or not isinstance(theirs[0], str):
            return None
        low, high = map(float, ours)
        shares = [percentage(str(threshold)) for threshold in theirs]
        if amplitude > high:  # What lies above it halves as the threshold doubles.
            return f"{100 - (100 - shares[1]) * high / amplitude:.3g}%"
        return f"{np.interp(amplitude, (0, low, high), (0, *shares)):.3g}%"
