"""An architecture, built in or plugged in, and the members made from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from bench.errors import InputError
from bench.models.builtin import ARCHITECTURES, NARROW, STAND_INS, Factory
from bench.models.ensemble import Member, make_leaky
from bench.models.parts import Shape
from bench.plugins.registry import Origin, Registry

REGISTRY = Registry("architecture", "fdt_bench.architectures", ARCHITECTURES | STAND_INS)


@dataclass(frozen=True)
class Architecture:
    origin: Origin

    @classmethod
    def find(cls, reference: str | Factory, *, stand_in: bool = False) -> "Architecture":
        origin = REGISTRY.find(reference)
        if stand_in and origin.builtin and origin.name + NARROW in STAND_INS:
            origin = REGISTRY.find(origin.name + NARROW)
        return cls(origin)

    def member(
        self,
        shape: Shape,
        classes: int,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        relu_slope: float = 0.0,
    ) -> Member:
        try:
            network = REGISTRY.load(self.origin)(shape, classes)
        except Exception as error:
            raise InputError(
                f"The architecture '{self.origin.name}' could not be made for images of shape "
                f"{shape} and {classes} classes: {error!r}. A factory takes (shape, classes)."
            ) from error
        if not isinstance(network, nn.Module):
            raise InputError(f"The architecture '{self.origin.name}' must return an nn.Module.")
        if relu_slope:
            make_leaky(network, relu_slope)
        member = Member(network, mean or [0.0] * shape[0], std or [1.0] * shape[0])
        if self.origin.builtin:
            member.use_channels_last()
        return member


def check_classifier(member: nn.Module, name: str, x: torch.Tensor, classes: int) -> torch.Tensor:
    """The outputs for `x`, or a refusal if they are not one score for each class."""
    try:
        with torch.no_grad():
            outputs = member.eval()(x)
    except Exception as error:
        raise InputError(
            f"'{name}' cannot classify images of shape {tuple(x.shape[1:])}: {error}"
        ) from error
    if not isinstance(outputs, torch.Tensor) or outputs.shape != (len(x), classes):
        given = (
            tuple(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
        )
        raise InputError(
            f"'{name}' gives {given} for {len(x)} images, but the dataset's {classes} classes "
            f"need a tensor of shape {(len(x), classes)}."
        )
    return outputs
