"""The baseline: the loop that people write, with each method computed as its released code does."""

from functools import cache
from itertools import chain, combinations, repeat

import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torchvision import transforms

from bench.data import load
from bench.models.architecture import ARCHITECTURES
from bench.models.ensemble import Member, make_leaky
from defenses.layers import features

BATCH = 128


class Pictures(torch.utils.data.Dataset):
    def __init__(self, dataset):
        self.x, self.y = dataset.x_train.transpose(0, 2, 3, 1).copy(), dataset.y_train
        steps = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
        self.transform = transforms.Compose([*steps, transforms.ToTensor()])

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.x[index])), self.y[index]


class PlainLoop:
    def __init__(self, name, dataset, device, layer):
        def network():
            model = ARCHITECTURES["resnet20"]((3, 32, 32), 10)
            return Member(model, dataset.mean, dataset.std).to(device)

        self.members = nn.ModuleList(network() for _ in range(3))
        self.surrogate, self.device, self.layer = network().eval(), device, layer
        if name == "gal":
            make_leaky(self.members, 0.1)
        self.loss = getattr(self, name.replace("-", "_"))
        parameters = self.members.parameters()
        self.optimizer = (
            torch.optim.SGD(parameters, 0.1, 0.9, weight_decay=1e-4)
            if name == "dverge"
            else torch.optim.Adam(parameters, 1e-3, weight_decay=1e-4)
        )
        # Loader processes would only take cores from a CPU that also trains.
        workers = 4 if device.type == "cuda" else 0
        loader = torch.utils.data.DataLoader(Pictures(dataset), BATCH, True, num_workers=workers)
        self.batches = chain.from_iterable(repeat(loader))

    def batch(self):
        return [part.to(self.device) for part in next(self.batches)]

    def train(self, steps):
        images = 0
        for _ in range(steps):
            x, y = self.batch()
            loss = self.loss(x, y)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            loss.item()
            images += len(y) * len(self.members)
        return images

    def vanilla(self, x, y):
        return sum(F.cross_entropy(member(x), y) for member in self.members)

    def adp(self, x, y):
        logits = torch.stack([member(x) for member in self.members], 1)
        p = logits.softmax(-1)
        wrong = p[~F.one_hot(y, 10).bool()[:, None].expand_as(p)].view(len(y), 3, 9)
        q = F.normalize(wrong, dim=-1)
        diversity = torch.logdet(q @ q.mT + 1e-6 * torch.eye(3, device=x.device)).mean()
        entropy = -(p.mean(1) * p.mean(1).log()).sum(-1).mean()
        return sum(F.cross_entropy(z, y) for z in logits.unbind(1)) - 2 * entropy - diversity / 2

    def gal(self, x, y):
        x[::2] += 0.045 * torch.randn_like(x[::2])
        losses, gradients = self.gradients(x.clamp(0, 1).requires_grad_(), y)
        cosines = [F.cosine_similarity(a, b) for a, b in combinations(gradients, 2)]
        return sum(losses) / 3 + 0.5 * sum(cosine.exp() for cosine in cosines).log().mean()

    def trs(self, x, y):
        def size(images, labels):
            return 2 / 3 * sum(g.square().sum(1).mean() for g in self.gradients(images, labels)[1])

        half = len(y) // 2
        rough = ascend(lambda near: size(near, y[half:]), x[half:], 0.02, 0.02 / 3, 6)
        losses, gradients = self.gradients(x.clone().requires_grad_(), y)
        cosines = [F.cosine_similarity(a, b).abs().mean() for a, b in combinations(gradients, 2)]
        smoothness = size(torch.cat([x[:half], rough]).requires_grad_(), y)
        return sum(losses) + 40 * sum(cosines) / 3 + 2.5 * smoothness

    def dverge(self, x, y):
        targets, _ = self.batch()

        def distil(member):
            def nearness(near):
                wanted = features(member, targets, self.layer).detach()
                return -F.mse_loss(features(member, near, self.layer), wanted)

            return ascend(nearness, x, 0.07, 0.007, 10)

        distilled = {member: distil(member) for member in self.members}
        pairs = [(a, b) for a in self.members for b in self.members if a is not b]
        return sum(F.cross_entropy(a(distilled[b]), y) for a, b in pairs)

    def fdt_hybrid(self, x, y):
        targets = (y + torch.randint_like(y, 1, 10)) % 10
        attacked = ascend(lambda z: -F.cross_entropy(self.surrogate(z), targets), x, 0.05, 0.005, 5)
        spectrum, total = torch.fft.fft2(x), 0
        middle = torch.where(spectrum.abs() <= 0.8, torch.fft.fft2(attacked), spectrum)
        for member in self.members:
            noise = torch.fft.fft2(0.289 * torch.randn_like(x))
            mixed = torch.fft.ifft2(torch.where(spectrum.abs() <= 0.2, noise, middle))
            total += F.cross_entropy(member(mixed.real.clamp(0, 1)), y)
        return total

    def gradients(self, x, y):
        losses = [F.cross_entropy(member(x), y) for member in self.members]
        return losses, [torch.autograd.grad(v, x, create_graph=True)[0].flatten(1) for v in losses]


@cache
def _loop(name, source, device, layer):
    return PlainLoop(name, load(source), device, layer)


def train(steps, *loop):
    """Go on with the loop that this process has for these arguments."""
    return _loop(*loop).train(steps)


def ascend(objective, x, eps, step, steps):
    """With `backward()`, which computes every weight's gradient as well."""
    near = (x + torch.empty_like(x).uniform_(-eps, eps)).clamp(0, 1)
    for _ in range(steps):
        near.requires_grad_()
        objective(near).backward()
        near = (near.detach() + step * near.grad.sign()).clamp(x - eps, x + eps).clamp(0, 1)
    return near
