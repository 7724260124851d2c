"""Which rows a command asks of each ensemble: attacks, budgets, image counts and suites."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from attacks.contract import Attack, Norm
from attacks.transfer_matrix import PairwiseTransfer
from bench.config import names
from bench.config.presets import Preset
from bench.config.request import Request
from bench.config.settings import Resolved, SettingLayers
from bench.data import DataFacts
from bench.errors import InputError
from bench.measure.rows import MatrixRow, OutcomeRow, Row
from bench.measure.subject import Subject
from bench.measure.units import AttackUnit, CleanUnit, MatrixUnit
from bench.measure.weights import TrainedWeights
from bench.plugins.methods import Method, resolve, unique
from reports.records import CLEAN, TRANSFER_MATRIX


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
}
OTHER_NAMES = (CLEAN, TRANSFER_MATRIX, *SUITES)

HeldOut = Callable[[Sequence[int]], tuple[TrainedWeights, ...]]
"""Gives the held-out vanilla ensembles of these sizes."""


class Protocol:
    def __init__(
        self, request: Request, preset: Preset, facts: DataFacts, layers: SettingLayers
    ) -> None:
        self.norm: Norm = request.norm
        self.keep_images = request.save_adversarial
        self.explicit = bool(request.attacks)
        defaults = facts.eps if self.norm == "linf" else facts.l2_eps
        self.budgets = list(request.eps or defaults[: preset.budgets])
        self.dear_budgets = list(request.eps or defaults[: preset.dear_budgets])
        self.count = min(request.images or preset.images, facts.test_images)
        self.dear_count = min(request.images or preset.dear_images, facts.test_images)

        wanted = [_spelling(reference) for reference in request.attacks or preset.attacks]
        listed = unique(
            [resolve(Attack, w, layers, OTHER_NAMES) for w in wanted if w not in OTHER_NAMES]
        )
        self.methods = [method for method in listed if self._has_norm(method)]
        self.matrix: Resolved | None = None
        if TRANSFER_MATRIX in wanted:
            self.matrix = layers.resolve(PairwiseTransfer, [TRANSFER_MATRIX])
        bounded = {method.name for method in self.methods if method.build().bounded}
        suites = [suite for name, suite in SUITES.items() if name in wanted] or [
            suite for suite in SUITES.values() if set(suite.attacks) == bounded
        ]
        self.suites = {
            suite: [resolve(Attack, name, layers) for name in suite.attacks] for suite in suites
        }

    def rows(self, subject: Subject, held_out: HeldOut) -> list[Row]:
        def unit(
            method: Method[Attack], eps: float | None, count: int, after: Sequence[AttackUnit] = ()
        ) -> AttackUnit:
            attack, clean = method.build(), CleanUnit(subject, count)
            norm = self.norm if attack.bounded else attack.norms[0]
            sources = held_out(attack.held_out())
            return AttackUnit(
                subject, count, clean, method, eps, norm, sources, tuple(after), self.keep_images
            )

        full = [
            unit(method, eps, self._count([method]))
            for method in self.methods
            for eps in self._budgets([method])
        ]
        rows: list[Row] = [OutcomeRow(CleanUnit(subject, self.count))]
        rows += [OutcomeRow(attack.clean, (attack,)) for attack in full]
        for suite, methods in self.suites.items():
            count = self._count(methods)
            for eps in self._budgets(methods):
                stages: list[AttackUnit] = []
                for method in methods:
                    # A full run stands in only where it gives each image the same outcome.
                    whole = (u for u in full if u.method == method and u.eps == eps)
                    reused = next(whole, None) if method.build().batch_independent else None
                    stages.append(reused or unit(method, eps, count, stages))
                name = f"{suite.name}-v{suite.version}"
                rows.append(OutcomeRow(CleanUnit(subject, count), tuple(stages), name, suite.name))
        if not self.suites:
            rows += self._listed_worst_cases(subject, full)
        return rows + self._matrix_rows(subject)

    def _listed_worst_cases(self, subject: Subject, full: Sequence[AttackUnit]) -> list[Row]:
        rows: list[Row] = []
        for eps in self.budgets:
            if units := sorted((u for u in full if u.eps == eps), key=lambda u: u.method.name):
                clean = CleanUnit(subject, min(unit.count for unit in units))
                rows.append(OutcomeRow(clean, tuple(units), "+".join(u.method.name for u in units)))
        return rows

    def _matrix_rows(self, subject: Subject) -> list[Row]:
        if self.matrix and subject.members < 2 and self.explicit:
            raise InputError(f"{TRANSFER_MATRIX} needs at least two members.")
        if not self.matrix or subject.members < 2:
            return []
        clean, attack = CleanUnit(subject, self.count), PairwiseTransfer(**self.matrix.values)
        unit = MatrixUnit(subject, self.count, clean, attack, max(self.budgets), self.norm)
        return [MatrixRow(unit, self.matrix.changed)]

    def _count(self, methods: Sequence[Method[Attack]]) -> int:
        return (
            self.dear_count if any(method.build().expensive for method in methods) else self.count
        )

    def _budgets(self, methods: Sequence[Method[Attack]]) -> Sequence[float | None]:
        attacks = [method.build() for method in methods]
        if not all(attack.bounded for attack in attacks):
            return [None]
        return self.dear_budgets if any(attack.expensive for attack in attacks) else self.budgets

    def _has_norm(self, method: Method[Attack]) -> bool:
        attack = method.build()
        if self.norm in attack.norms or not attack.bounded:
            return True
        if self.explicit:
            raise InputError(
                f"{method.name} has no {self.norm} form, only {', '.join(attack.norms)}."
            )
        return False


def _spelling(reference: Any) -> Any:
    return (isinstance(reference, str) and names.find(reference, OTHER_NAMES)) or reference
