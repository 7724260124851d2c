"""Four defenses that are more than a loss, written against the public API alone."""

import io
from dataclasses import dataclass

import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

import bench


def convolutions(member):
    return [layer for layer in member.modules() if isinstance(layer, nn.Conv2d)]


@dataclass(frozen=True)
class SpectralClipping(bench.Defense):
    """Caps each kernel's largest singular value, found by one power iteration at each step."""

    limit: float = 0.5

    def make_extras(self, members, task):
        vectors = nn.Module()
        for number, layer in enumerate(convolutions(members[0])):
            vectors.register_buffer(f"u{number}", torch.randn(len(layer.weight)))
        return vectors

    def after_step(self, members, batch):
        for layer, u in zip(convolutions(members[0]), batch.extras.buffers(), strict=True):
            matrix = layer.weight.flatten(1)
            image = matrix @ F.normalize(u @ matrix, dim=0)
            u.copy_(F.normalize(image, dim=0))
            layer.weight.div_((image.norm() / self.limit).clamp(min=1))


class Mixture(bench.Combiner):
    def __init__(self, members, classes):
        super().__init__()
        self.trust = nn.Parameter(torch.randn(members, 1, classes))

    def forward(self, logits):
        return (self.trust.softmax(0) * logits).sum(0)


class LearnedMixture(bench.Defense):
    """Learns how far to trust each member about each class."""

    joint = True

    def make_combiner(self, task):
        return Mixture(task.members, task.classes)

    def loss(self, members, batch):
        logits = torch.stack([member(batch.x) for member in members])
        return F.cross_entropy(batch.combiner(logits), batch.y)


class Compress(bench.Preprocessor):
    def forward(self, x):
        files = [io.BytesIO() for _ in x]
        for image, file in zip((255 * x).round().byte().cpu(), files, strict=True):
            to_pil_image(image).save(file, "jpeg", quality=25)
        return torch.stack([pil_to_tensor(Image.open(file)) for file in files]).to(x) / 255

    def stand_in(self, x):
        return x


class Jpeg(bench.Vanilla):
    def make_preprocessor(self, task):
        return Compress()


class OneAtRandom(bench.Combiner):
    random = True

    def forward(self, logits):
        members, images, _ = logits.shape
        return logits[torch.randint(members, (images,)), range(images)]

    def stand_in(self, logits):
        return logits.log_softmax(-1).mean(0)


class RandomMember(bench.Vanilla):
    """One member answers each query."""

    def make_combiner(self, task):
        return OneAtRandom()
