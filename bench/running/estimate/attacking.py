"""A measurement's time: the passes that its settings ask for, times the cost of a pass."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from attacks.autoattack import AutoAttack
from attacks.contract import Attack
from attacks.cw import CarliniWagner
from attacks.gradient import BIM, FGSM, MIM, PGD
from attacks.mora import MORA, MultiTargetMORA
from attacks.spsa import SPSA, SurrogateSPSA
from attacks.transfer import Transfer
from bench.measure.chunked import ChunkedUnit, chunk_size
from bench.measure.outcomes import AttackUnit
from bench.measure.probe import ProbeUnit
from bench.measure.scoring import attacked_form
from bench.measure.transfer import MatrixUnit
from bench.measure.weights import TrainedWeights
from bench.running.devices import full_float32
from bench.running.estimate.timing import Work, seconds_per_image
from bench.store.cache import Store

SURVIVING = 0.5
"""The share of images that is taken to withstand all steps; the others fall at once."""
PROBE_GRADIENTS = 10


@dataclass(frozen=True)
class Passes:
    """Through one member, for each image."""

    forward: float = 0.0
    gradient: float = 0.0


def attack_passes(attack: Attack, members: int, classes: int) -> Passes:
    """For an image that survives, under a built-in attack."""
    match attack:
        case FGSM():
            return Passes(gradient=members)
        case PGD():
            return Passes(gradient=members * attack.steps * attack.restarts)
        case BIM() | MIM() | CarliniWagner():
            return Passes(gradient=members * attack.steps)
        case MORA():
            return Passes(gradient=members * attack.steps * len(attack.betas))
        case MultiTargetMORA():
            return Passes(gradient=members * attack.steps * min(attack.targets, classes - 1))
        case SurrogateSPSA():
            return Passes(forward=attack.steps * attack.samples)
        case SPSA():
            return Passes(forward=members * attack.steps * attack.samples)
        case Transfer():
            versions = 2 * (attack.restarts + 1)
            return Passes(gradient=sum(attack.sizes) * versions * attack.steps)
        case AutoAttack():
            targeted = attack.steps * min(attack.targets, classes - 1)
            stages = {
                "apgd-ce": Passes(gradient=attack.steps),
                "apgd-t": Passes(gradient=targeted),
                "fab-t": Passes(forward=targeted, gradient=targeted),
                "square": Passes(forward=attack.queries),
            }
            return Passes(
                members * sum(stages[stage].forward for stage in attack.stages),
                members * sum(stages[stage].gradient for stage in attack.stages),
            )
    raise NotImplementedError(type(attack).__name__)


def unit_passes(unit: ChunkedUnit) -> Passes | None:
    """On average over its images; None for a plug-in or an attack of ART's."""
    members = unit.spec.members
    match unit:
        case AttackUnit():
            attack = unit.method.build()
            if not unit.method.origin.builtin or unit.method.name.startswith("art:"):
                return None
            passes = attack_passes(attack, members, unit.spec.classes)
            never_stops = isinstance(attack, FGSM | CarliniWagner | SurrogateSPSA)
            share = 1.0 if never_stops and not unit.after else SURVIVING
            return Passes(share * passes.forward + members, share * passes.gradient)
        case MatrixUnit():
            return Passes(gradient=members * unit.attack.steps * unit.attack.restarts)
        case ProbeUnit():
            return Passes(gradient=members * PROBE_GRADIENTS)
    return Passes(forward=members)


class AttackTimes:
    def __init__(self, device: torch.device, store: Store) -> None:
        self.device, self.store = device, store
        self._rates: dict[Hashable, tuple[float, float]] = {}

    def of(self, unit: ChunkedUnit) -> float | None:
        if (passes := unit_passes(unit)) is None:
            return None
        forward, gradient = self._seconds_per_pass(unit)
        return unit.count * (passes.forward * forward + passes.gradient * gradient)

    def _seconds_per_pass(self, unit: ChunkedUnit) -> tuple[float, float]:
        spec, weights = unit.spec, unit.spec.weights
        shape, classes = spec.facts.shape, spec.classes
        arch = weights.units[0].setup.arch if isinstance(weights, TrainedWeights) else None
        key = (arch or weights.key, shape, unit.count)
        if key not in self._rates:
            members = [arch.member(shape, classes)] if arch else weights.members(self.store)
            self._rates[key] = self._measure(members, unit)
        return self._rates[key]

    def _measure(self, members: Sequence[nn.Module], unit: ChunkedUnit) -> tuple[float, float]:
        spec, device = unit.spec, self.device
        target = attacked_form(members, spec.rule, spec.classes).to(device)
        sample = torch.rand(1, *spec.facts.shape, device=device)
        chunk = min(chunk_size(members[0].to(device).eval(), sample), unit.count)
        batch = max(1, int(chunk * SURVIVING))
        x = torch.rand(batch, *spec.facts.shape, device=device)

        def forward(images: int) -> Work:
            return lambda: target(x[:images])

        def gradient(images: int) -> Work:
            leaf = x[:images].clone().requires_grad_()
            return lambda: torch.autograd.grad(target(leaf)[:, 0].sum(), leaf)

        with full_float32(device):
            return (
                seconds_per_image(forward, batch, device)[0] / len(members),
                seconds_per_image(gradient, batch, device)[0] / len(members),
            )
