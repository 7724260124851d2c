"""An architecture, built in or plugged in, and the members made from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench.errors import InputError
from bench.models.ensemble import Member, make_leaky
from bench.models.hubs import find_pretrained, is_pretrained
from bench.models.hubs.pretrained import Pretrained
from bench.models.networks import (
    Bottleneck,
    ResNet,
    Shape,
    ZeroPadding,
    small_cnn,
    vgg11,
    wide_resnet,
)
from bench.plugins.registry import Origin, Registry

Factory = Callable[[Shape, int], nn.Module]
"""Takes the images' (channels, height, width) and the number of classes."""

ARCHITECTURES: dict[str, Factory] = {
    "small-cnn": small_cnn,
    "resnet20": partial(ResNet, depths=(3, 3, 3)),
    "resnet20-pad": partial(ResNet, depths=(3, 3, 3), shortcut=ZeroPadding),
    "resnet32": partial(ResNet, depths=(5, 5, 5)),
    "resnet32-pad": partial(ResNet, depths=(5, 5, 5), shortcut=ZeroPadding),
    "resnet56": partial(ResNet, depths=(9, 9, 9)),
    "resnet56-pad": partial(ResNet, depths=(9, 9, 9), shortcut=ZeroPadding),
    "resnet50": partial(ResNet, depths=(3, 4, 6, 3), width=64, block=Bottleneck),
    "wrn-28-10": partial(wide_resnet, depth=28, widen=10),
    "wrn-34-10": partial(wide_resnet, depth=34, widen=10),
    "vgg11": vgg11,
}

NARROW = "-narrow"

# The smoke preset trains these in their place: the same blocks, few and thin.
NARROW_ARCHITECTURES: dict[str, Factory] = {
    "resnet20-narrow": partial(ResNet, depths=(1, 1), width=8),
    "resnet32-narrow": partial(ResNet, depths=(1, 1, 1), width=8),
    "resnet56-narrow": partial(ResNet, depths=(1, 1, 2), width=8),
    "resnet50-narrow": partial(ResNet, depths=(1, 1), width=4, block=Bottleneck),
    "wrn-28-10-narrow": partial(wide_resnet, depth=10, widen=2, width=4),
    "wrn-34-10-narrow": partial(wide_resnet, depth=10, widen=3, width=4),
    "vgg11-narrow": partial(vgg11, width=4),
}

REGISTRY = Registry("architecture", "fdt_bench.architectures", ARCHITECTURES | NARROW_ARCHITECTURES)


@dataclass(frozen=True)
class Architecture:
    origin: Origin
    pretrained: Pretrained | None = None
    """A hub model, whose weights and normalisation the members start from."""

    @classmethod
    def find(cls, reference: str | Factory, *, narrow: bool = False) -> "Architecture":
        if isinstance(reference, str) and is_pretrained(reference):
            pretrained = find_pretrained(reference)
            return cls(Origin(reference, reference, reference, pretrained.digest), pretrained)
        origin = REGISTRY.find(reference)
        if narrow and origin.builtin and origin.name + NARROW in NARROW_ARCHITECTURES:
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
        if self.pretrained:
            network = self.pretrained.network(classes)
            own_mean, own_std = self.pretrained.normalisation
            mean, std = mean or own_mean, std or own_std
            if size := self.pretrained.fixed_size:
                network.register_forward_pre_hook(partial(_stretched, size))
        else:
            network = self._network(shape, classes)
        if relu_slope:
            make_leaky(network, relu_slope)
        member = Member(network, mean or [0.0] * shape[0], std or [1.0] * shape[0])
        if self.origin.builtin:
            member.built_in = True
            member.use_channels_last()
        return member

    def _network(self, shape: Shape, classes: int) -> nn.Module:
        try:
            network = REGISTRY.load(self.origin)(shape, classes)
        except Exception as error:
            raise InputError(
                f"The architecture '{self.origin.name}' could not be made for images of shape "
                f"{shape} and {classes} classes: {error!r}. A factory takes (shape, classes)."
            ) from error
        if not isinstance(network, nn.Module):
            raise InputError(f"The architecture '{self.origin.name}' must return an nn.Module.")
        return network


def _stretched(size: tuple[int, int], _: nn.Module, images: tuple[Tensor]) -> Tensor:
    """Resize inside the network, so that budgets still apply to the data's own pixels."""
    return F.interpolate(images[0], size, mode="bilinear")


def check_classifier(member: nn.Module, name: str, x: Tensor, classes: int) -> None:
    """Refuse a member that does not give one score for each class."""
    try:
        with torch.no_grad():
            outputs = member.eval()(x)
    except Exception as error:
        raise InputError(
            f"'{name}' cannot classify images of shape {tuple(x.shape[1:])}: {error}"
        ) from error
    given = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
    if given != (len(x), classes):
        raise InputError(
            f"'{name}' gives {given} for {len(x)} images, but the dataset's {classes} classes "
            f"need a tensor of shape {(len(x), classes)}."
        )
