"""Any of ART's evasion attacks, by its class name."""

import inspect
import itertools
import math
import re
from dataclasses import asdict, dataclass, field, fields, make_dataclass
from functools import cache, reduce
from importlib.util import find_spec
from operator import or_
from typing import Any, ClassVar

import numpy as np
import torch
from art.attacks import EvasionAttack, evasion
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.art.classifier import ArtClassifier
from attacks.contract import Attack, Problem, Proposal
from attacks.gradient import ART
from attacks.settings import Norm, changed, lowered
from attacks.survivors import Survivors
from attacks.target import Target
from attacks.threat import Linf, Threat

# These pass ART's own test of the estimator, and would fail or mean nothing only later.
_UNSUITABLE = {
    "AdversarialPatch": "it returns a patch, not images",
    "AutoAttack": "it is another suite than the standard one, which is the attack autoattack",
    "CompositeAdversarial": "it changes colour and rotation, which no ε bounds",
    "FeatureAdversaries": "it needs guide images and a model's inner layers",
    "GeoDA": "it calls a function that NumPy 2 has removed",
    "LowProFool": "it is for tabular data",
    "OverTheAirFlickering": "it is for video",
    "ProjectedGradientDescentTensorFlow": "it is for TensorFlow",
    "SpatialTransformation": "it shifts and rotates images, which no ε bounds",
    "TargetedUniversalPerturbation": "it needs a target class",
    "Wasserstein": "its budget is not an L∞ or L2 distance",
}
_NEED_PROBABILITIES = {"SimBA", "VirtualAdversarialMethod", "ZooAttack"}
_ONE_IMAGE_AT_A_TIME = {"ShadowAttack", "SimBA"}
_BLACK_BOX = {
    *("BoundaryAttack", "HopSkipJump", "PixelAttack", "SignOPTAttack", "SimBA"),
    *("SquareAttack", "ThresholdAttack", "ZooAttack"),
}
_NOT_SETTINGS = {"eps", "norm", "targeted", "verbose", "summary_writer"}
_SCALARS = {"bool": bool, "int": int, "float": float, "str": str, "None": type(None)}
_TRIAL_CALLS = 30


class _RanLongEnough(BaseException):
    """Not an `Exception`, which the attack might catch."""


@dataclass(frozen=True)
class _ByName(Attack):
    libraries = (ART,)
    norms = ("linf", "l2")
    art_name: ClassVar[str]

    def __post_init__(self) -> None:
        # ART checks settings when it makes an attack, which would otherwise be after training.
        example = ArtClassifier(
            lambda x: x.flatten(1)[:, :10] - 1, torch.zeros(1, 3, 32, 32), classes=10
        )
        try:
            self._make(example, Linf(0.03))
        except TypeError as error:
            raise ValueError(str(error)) from error

    def check(self, shape: tuple[int, int, int], classes: int, norm: Norm) -> None:
        """ART finds out that it cannot take a shape only as it runs, so it runs for a moment."""
        calls = itertools.count()

        def member(images: Tensor) -> Tensor:
            if next(calls) == _TRIAL_CALLS:
                raise _RanLongEnough
            return images.flatten(1).mean(1, keepdim=True) / 10 - torch.arange(classes)

        network = nn.Identity()
        network.forward = member  # type: ignore[assignment]
        x, model = torch.linspace(0.2, 0.8, math.prod(shape)), Target([network], "logits", classes)
        try:
            self.run(Problem(model, x.view(1, *shape), torch.zeros(1).long(), 0.03, norm, [0]))
        except _RanLongEnough:
            pass
        except Exception as error:
            raise ValueError(f"ART fails on images of shape {shape}: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.art_name, asdict(self))

    @property
    def shortened(self) -> bool:
        settings = [setting for setting in fields(self) if setting.name != "batch_size"]
        counts = [setting.name for setting in settings if setting.type is int]
        others = [setting.name for setting in settings if setting.type is not int]
        return lowered(self, *counts) or changed(self, *others)

    @torch.enable_grad()
    def run(self, problem: Problem) -> Proposal:
        survivors, x, classes = Survivors(problem), problem.x, problem.model.classes

        def outputs(images: Tensor) -> Tensor:
            scores = survivors.deciding_scores(images)
            return scores.softmax(-1) if self.art_name in _NEED_PROBABILITIES else scores

        attack = self._make(ArtClassifier(outputs, x, classes), problem.threat)
        labels = F.one_hot(problem.y, classes).float()
        everything = torch.arange(len(x), device=x.device)
        for rows in everything.split(1 if self.art_name in _ONE_IMAGE_AT_A_TIME else len(x)):
            with np.errstate(all="ignore"):  # a NaN image is never kept, so numpy need not warn
                found = attack.generate(x=x[rows].cpu().numpy(), y=labels[rows].cpu().numpy())
            images = torch.from_numpy(found).to(x)
            survivors.offer(rows, problem.threat.project(images, x[rows]))
        return Proposal(survivors.images, findings=survivors.proposal().findings)

    def _make(self, classifier: ArtClassifier, threat: Threat) -> EvasionAttack:
        taken, eps = _parameters(self.art_name), float(threat.eps)
        ours = {"eps": eps, "norm": threat.order, "targeted": False, "verbose": False}
        arguments = asdict(self) | {name: ours[name] for name in ours if name in taken}
        if "eps" in taken and "eps_step" in taken and arguments["eps_step"] is None:
            arguments["eps_step"] = eps * taken["eps_step"].default / taken["eps"].default
        if arguments.get("attacker", "fgsm") != "fgsm":  # the inner attack has progress bars too
            arguments["attacker_params"] = {"verbose": False}
        return getattr(evasion, self.art_name)(classifier, **arguments)


def art_class_names() -> list[str]:
    return [name for name, value in vars(evasion).items() if isinstance(value, type)]


def art_attack_names() -> list[str]:
    """The names that `art_attack` accepts."""
    return sorted(name for name in vars(evasion) if _objection(name) is None)


@cache
def art_attack(name: str) -> type[Attack]:
    """An attack whose settings are those of ART's class. A ValueError says why there is none."""
    if objection := _objection(name):
        raise ValueError(f"{objection}.")
    settings = [
        _setting(parameter)
        for parameter in _parameters(name).values()
        if parameter.name not in _NOT_SETTINGS and set(_scalar_types(parameter)) - {type(None)}
    ]
    namespace = {
        "__doc__": f"ART's {name}, projected into the budget.",
        "__module__": __name__,
        "art_name": name,
        "black_box": name in _BLACK_BOX,
        "expensive": name in _BLACK_BOX,
    }
    return make_dataclass(
        f"ART{name}", settings, bases=(_ByName,), namespace=namespace, frozen=True
    )


def _rebuild(name: str, settings: dict[str, Any]) -> Attack:
    return art_attack(name)(**settings)


def _objection(name: str) -> str | None:
    kind: Any = getattr(evasion, name, None)
    if EvasionAttack not in getattr(kind, "__mro__", ()):
        return "ART has no evasion attack of that name"
    for prefix, reason in _UNSUITABLE.items():
        if name.startswith(prefix):
            return reason
    if not all(issubclass(ArtClassifier, needed) for needed in kind._estimator_requirements):
        return "it does not attack PyTorch image classifiers"
    if name == "ThresholdAttack" and not find_spec("cma"):
        return "it needs the package cma"
    required = [p.name for p in _parameters(name).values() if p.default is p.empty]
    if required:
        return f"it needs inputs that the benchmark does not have ({', '.join(required)})"
    return None


def _parameters(name: str) -> dict[str, inspect.Parameter]:
    """The constructor's parameters after `self` and the estimator."""
    return dict(list(inspect.signature(getattr(evasion, name).__init__).parameters.items())[2:])


def _scalar_types(parameter: inspect.Parameter) -> list[type]:
    # Most of ART's annotations are strings, some naming types that only type checkers import.
    names = re.findall(r"\w+(?:\[.*\])?", inspect.formatannotation(parameter.annotation))
    return [_SCALARS[name] for name in names if name in _SCALARS]


def _setting(parameter: inspect.Parameter) -> tuple[str, Any, Any]:
    if parameter.name == "eps_step":
        # ART's default suits its default ε only, so None keeps the ratio of the two.
        return parameter.name, float | None, field(default=None)
    return parameter.name, reduce(or_, _scalar_types(parameter)), field(default=parameter.default)
