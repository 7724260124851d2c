"""The attacks, budgets, image counts and suites that a command asks of each ensemble."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attacks.builtin import ATTACKS
from attacks.contract import Attack
from attacks.settings import Norm
from attacks.threat import THREATS
from bench.config import names
from bench.config.presets import Preset
from bench.config.request import EvalRequest, Request
from bench.config.settings import Resolved, SettingLayers
from bench.data import DataFacts
from bench.errors import InputError
from bench.measure.contract import Measurement
from bench.measure.trials import revised_attack
from bench.plugins.methods import Method, resolve, unique


@dataclass(frozen=True)
class Suite:
    name: str
    version: int
    """A suite with other attacks is another version, so that old rows keep their meaning."""
    attacks: tuple[str, ...]
    """Cheapest first."""


SUITES = {
    "fast": Suite("fast", 1, ("pgd", "mora")),
    "standard": Suite("standard", 1, ("pgd", "mora", "mora-mt", "autoattack")),
    "triage": Suite("triage", 1, ("triage",)),
}
SPARSE_ATTACKS = {"l1": ["triage"], "l0": ["curve", "triage"]}
"""The attacks that take the place of a preset's, in the norms that its suite lacks."""


def usual_budgets(facts: DataFacts, norm: Norm) -> Sequence[float]:
    if usual := THREATS[norm].usual(math.prod(facts.shape)):
        return usual, 2 * usual
    return facts.eps if norm == "linf" else facts.l2_eps


class Protocol:
    def __init__(
        self,
        request: Request,
        preset: Preset,
        facts: DataFacts,
        layers: SettingLayers,
        kinds: Sequence[type[Measurement]],
        store: Path,
    ) -> None:
        self.norm: Norm = request.norm
        self.keep_images = request.save_adversarial
        self.explicit = bool(request.attacks)
        defaults = usual_budgets(facts, self.norm)
        for eps in request.eps:
            try:
                THREATS[self.norm](eps).refuse_if_senseless(math.prod(facts.shape))
            except ValueError as error:
                raise InputError(str(error)) from None
        self.budgets = list(request.eps or defaults[: preset.budgets])
        self.expensive_budgets = list(request.eps or defaults[: preset.expensive_budgets])
        self.count = min(request.images or preset.images, facts.test_images)
        self.expensive_count = min(request.images or preset.expensive_images, facts.test_images)

        settings_types = {kind.name: kind.settings_type for kind in kinds if kind.name}
        # A suite that is one attack is asked for as that attack, so that it has both rows.
        others = [*settings_types, *(name for name in SUITES if name not in ATTACKS)]
        default = ("triage",) if isinstance(request, EvalRequest) else preset.attacks
        references = request.attacks or SPARSE_ATTACKS.get(self.norm, default)
        wanted = [_spelling(reference, others) for reference in references]
        listed = unique([resolve(Attack, w, layers, others) for w in wanted if w not in others])
        self.methods = [
            revised_attack(each, facts, self.norm, store) for each in listed if self._has_norm(each)
        ]
        for method in self.methods:
            try:
                method.build().check(facts.shape, len(facts.class_names), self.norm)
            except ValueError as error:
                raise InputError(f"{method.name} cannot attack {facts.name}. {error}") from error
        self.named = {
            name: layers.resolve(cls, [name]) if cls else Resolved({}, {})
            for name, cls in settings_types.items()
            if name in wanted
        }
        """The settings of each measurement that was asked for by its name."""
        bounded = {method.name for method in self.methods if method.build().bounded}
        suites = [SUITES[name] for name in SUITES if name in wanted and name in others] or [
            suite for suite in SUITES.values() if set(suite.attacks) == bounded
        ]
        self.suites = {
            suite: [resolve(Attack, name, layers) for name in suite.attacks] for suite in suites
        }
        for methods in self.suites.values():
            methods[:] = filter(self._has_norm, methods)

    def count_for(self, methods: Sequence[Method[Attack]]) -> int:
        expensive = any(method.build().expensive for method in methods)
        return self.expensive_count if expensive else self.count

    def budgets_for(self, methods: Sequence[Method[Attack]]) -> Sequence[float | None]:
        attacks = [method.build() for method in methods]
        if not all(attack.bounded for attack in attacks):
            return [None]
        expensive = any(attack.expensive for attack in attacks)
        return self.expensive_budgets if expensive else self.budgets

    def _has_norm(self, method: Method[Attack]) -> bool:
        attack = method.build()
        if self.norm in attack.norms or not (attack.bounded or attack.minimal):
            return True
        if self.explicit:
            raise InputError(
                f"{method.name} has no {self.norm} form, only {', '.join(attack.norms)}. "
                "triage and curve have every norm."
            )
        return False


def _spelling(reference: Any, known: Sequence[str]) -> Any:
    return (isinstance(reference, str) and names.find(reference, known)) or reference
