"""Someone's module, wrapped so that it takes images in [0, 1] and gives logits."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.behaviour import input_gradient
from bench.devices.choice import CPU
from bench.devices.seeding import seeded
from bench.errors import BenchError
from bench.foreign.restoring import set_mode
from bench.models.ensemble import Normalizer

LOGITS_KEY = "logits"
JUST_INSIDE = 1e-6


class Classifier(nn.Module):
    """Calls a module in the way that it needs, and reads float32 N×k logits from its answer.

    Its attributes say how. `adapt` finds them by trying the module on real images.
    """

    def __init__(self, model: nn.Module, normalizer: Normalizer | None = None) -> None:
        super().__init__()
        self.normalizer = normalizer
        self.model = model
        self.tried_on = CPU
        self.dtype = torch.float32
        self.part: str | int | None = None
        """Where the scores are in an answer that is not a tensor."""
        self.scores: Literal["logits", "probabilities", "labels"] = "logits"
        self.classes = 0
        self.fewest_images = 1
        """2 for a module that `.squeeze()` breaks on a batch of one."""
        self.clamps = False
        """Whether black and white pixels have no gradient, as after `x.clamp(0, 1)`."""
        self.needs_grad_mode = False
        """Whether the forward pass fails under `torch.no_grad()`."""
        self.adapting: list[int] | None = None
        """If the forward pass itself takes gradients: the positions of the weights that get one."""

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        set_mode(self.model, mode)
        return self

    def answer(self, x: Tensor) -> Any:
        """The module's output. It gets a copy of the images, which it may change in place."""
        x = self.normalizer(x) if self.normalizer else x.clone()
        if self.adapting is None:
            return self.model(x.to(self.dtype))
        # Attacks get the gradient at the adapted weights, even if the module then resets them.
        copying = torch.autograd.graph.saved_tensors_hooks(Tensor.clone, lambda saved: saved)
        mode = torch.set_grad_enabled(self.needs_grad_mode or torch.is_grad_enabled())
        with mode, copying, _learning(self.model, self.adapting):
            return self.model(x.to(self.dtype))

    def own_scores(self, x: Tensor) -> Tensor:
        """Return the module's N×k scores, or N×1 for a single score or a class's number."""
        batch = x if len(x) >= self.fewest_images else torch.cat([x, x])
        answer = self.answer(batch)
        scores = torch.as_tensor(answer if self.part is None else parts_of(answer)[self.part])
        if (len(batch) > 1 and scores.shape[:1] != (len(batch),)) or scores.squeeze().ndim > 2:
            raise BenchError(f"it gives shape {tuple(scores.shape)} for {len(batch)} images")
        scores = scores if torch.is_grad_enabled() else scores.detach()
        return scores.reshape(len(batch), -1)[: len(x)].to(x.device)

    def look_for_clamping(self, sample: Tensor) -> None:
        """Detect a clamp to [0, 1], which changes no image but stalls attacks at 0 and 1."""
        x = sample[:1].clamp(0.1, 0.9).contiguous()
        x.view(-1)[::7], x.view(-1)[3::7] = 0, 1
        if (gradient := input_gradient(self, x)) is not None and gradient.any():
            self.clamps = not (gradient[x == 0].any() and gradient[x == 1].any())

    def forward(self, x: Tensor) -> Tensor:
        if self.clamps and x.requires_grad:
            x = x + (x.clamp(JUST_INSIDE, 1 - JUST_INSIDE) - x).detach()
        scores = self.own_scores(x)
        if self.scores == "labels":
            if scores.min() < 0 or scores.max() >= self.classes:
                raise BenchError(
                    f"the model names a class beyond the data's {self.classes}. Make it return "
                    "one-hot rows, which show how many classes it has"
                )
            return F.one_hot(scores[:, 0].long(), self.classes).float()
        scores = scores.float()
        if self.scores == "logits":
            return F.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores
        if scores.shape[1] == 1:
            if not within_unit_range(scores):
                raise BenchError(
                    "the model's single output lay in [0, 1] at first, and was read as a "
                    "probability, but it is not one. Make the model return two logits"
                )
            scores = torch.cat([1 - scores, scores], 1)
        # A softmax of probabilities would flatten the gradients.
        return scores.clamp(min=torch.finfo().tiny).log()


@contextmanager
def _learning(model: nn.Module, positions: list[int]) -> Iterator[None]:
    """Make only the weights at these positions require gradients, until the block ends."""
    before = [(weight, weight.requires_grad) for weight in model.parameters()]
    for position, (weight, _) in enumerate(before):
        weight.requires_grad_(position in positions)
    try:
        yield
    finally:
        for weight, required in before:
            weight.requires_grad_(required)


def parts_of(answer: Any) -> Mapping[Any, Any]:
    if isinstance(answer, Mapping):
        return answer
    if hasattr(answer, LOGITS_KEY):
        return {LOGITS_KEY: answer.logits}
    return dict(enumerate(answer)) if isinstance(answer, tuple | list) else {}


def within_unit_range(scores: Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def device_of(model: nn.Module) -> torch.device:
    if isinstance(model, Classifier):
        return model.tried_on
    return next((weight.device for weight in model.parameters()), CPU)


@torch.no_grad()
def answers(model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with seeded(0, x.device):
        return model(x).float()


def agree(given: Callable[[Tensor], Tensor], ours: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Whether two forms of a model give the same scores to real images, up to rounding."""
    return close(answers(given, x), answers(ours, x))


def close(theirs: Tensor, found: Tensor) -> bool:
    rounding = 1e-3 * float(theirs.abs().max())
    return theirs.shape == found.shape and torch.allclose(found, theirs, rtol=0, atol=rounding)
