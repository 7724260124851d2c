"""Someone's module, made to take images in [0, 1] and give logits, and handed back unchanged."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.behaviour import input_gradient
from bench.config import names
from bench.errors import BenchError, InputError
from bench.models.ensemble import Normalizer

# Wide enough for a softmax in half precision.
PROBABILITY_TOLERANCE = 0.01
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
        self.tried_on = torch.device("cpu")
        self.dtype = torch.float32
        self.part: str | int | None = None
        """Where the scores are in an answer that is not a tensor."""
        self.scores: Literal["logits", "probabilities", "labels"] = "logits"
        self.classes = 0
        self.fewest_images = 1
        """2 for a module that `.squeeze()` breaks on a batch of one."""
        self.clamps = False
        """Whether black and white pixels have no gradient, as after `x.clamp(0, 1)`."""

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        _set_mode(self.model, mode)
        return self

    def answer(self, x: Tensor) -> Any:
        """The module's own. It gets a copy of the images, which it may change in place."""
        x = self.normalizer(x) if self.normalizer else x.clone()
        return self.model(x.to(self.dtype))

    def own_scores(self, x: Tensor) -> Tensor:
        """N×k, or N×1 for a single score or a class's number."""
        batch = x if len(x) >= self.fewest_images else torch.cat([x, x])
        answer = self.answer(batch)
        scores = torch.as_tensor(answer if self.part is None else _parts(answer)[self.part])
        if (len(batch) > 1 and scores.shape[:1] != (len(batch),)) or scores.squeeze().ndim > 2:
            raise BenchError(f"it gives shape {tuple(scores.shape)} for {len(batch)} images")
        return scores.reshape(len(batch), -1)[: len(x)].to(x.device)

    def look_for_clamping(self, sample: Tensor) -> None:
        """Even a clamp that changes no image would stall attacks at the ends of the range."""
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
            if not _within_unit_range(scores):
                raise BenchError(
                    "the model's single output lay in [0, 1] at first, and was read as a "
                    "probability, but it is not one. Make the model return two logits"
                )
            scores = torch.cat([1 - scores, scores], 1)
        # A softmax of probabilities would flatten the gradients.
        return scores.clamp(min=torch.finfo().tiny).log()


@torch.no_grad()
def adapt(
    model: nn.Module, normalizer: Normalizer | None, sample: Tensor, classes: int, name: str
) -> Classifier:
    """Try a module on real images, and refuse it if its answer cannot be read beyond doubt.

    Args:
        model: The user's module, which is put in eval mode.
        normalizer: What is done to images before it sees them.
        sample: Images in [0, 1], on the module's device.
        classes: How many classes the data has. The module may know more.
        name: What messages call it.
    """
    adapted = Classifier(model, normalizer).eval()
    adapted.tried_on = sample.device
    sample = sample if len(sample) > 1 else torch.cat([sample, sample])
    try:
        answer = _first_answer(adapted, sample[:2])
        adapted.part = _find_scores(answer, classes, name)
        scores = adapted.own_scores(sample)
    except InputError:
        raise
    except Exception as error:
        reason = str(error).strip().rpartition("RuntimeError: ")[2] or repr(error)
        raise InputError(
            f"'{name}' cannot classify images of shape {tuple(sample.shape[1:])}: {reason}"
        ) from error
    if not scores.isfinite().all():
        raise InputError(f"'{name}' gives NaN or infinite outputs on clean images.")

    single, sums = scores.shape[1] == 1, scores.float().sum(1)
    adapted.classes = max(2, scores.shape[1])
    if single and not scores.is_floating_point():
        adapted.scores, adapted.classes = "labels", classes
    elif _within_unit_range(scores) and (single or (sums - 1).abs().max() < PROBABILITY_TOLERANCE):
        adapted.scores = "probabilities"
    try:
        adapted.own_scores(sample[:1])
    except Exception:
        adapted.fewest_images = 2
    return adapted


def _first_answer(adapted: Classifier, x: Tensor) -> Any:
    """In float32 or, if the module does not cast images itself, in its weights' precision."""
    try:
        return adapted.answer(x)
    except RuntimeError:
        precisions = (p.dtype for p in adapted.model.parameters() if p.is_floating_point())
        adapted.dtype = next(precisions, torch.float32)
        if adapted.dtype == torch.float32:
            raise
        return adapted.answer(x)


def _parts(answer: Any) -> Mapping[Any, Any]:
    if isinstance(answer, Mapping):
        return answer
    if hasattr(answer, LOGITS_KEY):
        return {LOGITS_KEY: answer.logits}
    return dict(enumerate(answer)) if isinstance(answer, tuple | list) else {}


def _find_scores(answer: Any, classes: int, name: str) -> str | int | None:
    if hasattr(answer, "__array__"):
        return None
    parts = {key: part for key, part in _parts(answer).items() if isinstance(part, Tensor)}
    fitting: list[str | int] = [k for k, part in parts.items() if part.shape[1:] == (classes,)]
    for found in ([LOGITS_KEY] if LOGITS_KEY in parts else [], list(parts), fitting):
        if len(found) == 1:
            return found[0]
    listed = ", ".join(f"{key}: {tuple(part.shape)}" for key, part in parts.items()) or "no tensor"
    raise InputError(
        f"'{name}' returns a {type(answer).__name__} ({listed}), and nothing says which part "
        f"decides. Make it return those scores alone, or in a dict under '{LOGITS_KEY}'."
    )


def _within_unit_range(scores: Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


class StraightThrough:
    """Calls a step as it is, and passes gradients back as if it changed nothing (BPDA)."""

    def __init__(self, step: Callable[..., Tensor], name: str) -> None:
        self.step, self.name = step, name
        self.was_called = False

    def __call__(self, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        self.was_called = True
        result = self.step(x.detach().clone(), *arguments, **options)
        if not isinstance(result, Tensor) or result.shape != x.shape:
            raise InputError(
                f"--straight-through needs a step that gives a tensor of its input's shape, and "
                f"'{self.name}' does not."
            )
        return result.detach() + (x - x.detach()).to(result)


def attack_straight_through(models: Sequence[nn.Module], name: str) -> list[StraightThrough]:
    """Wrap each step of that name: a submodule's path or class, or the path of a method."""
    steps: list[tuple[nn.Module, str]] = []
    known: set[str] = set()
    for model in models:
        for path, module in model.named_modules():
            if isinstance(module, torch.jit.ScriptModule):
                continue
            known |= {path, type(module).__name__}
            owner, _, attribute = name.rpartition(".")
            method = getattr(module, attribute, None) if path == owner else None
            if name in (path, type(module).__name__):
                steps.append((module, "forward"))
            elif callable(method) and not isinstance(method, nn.Module):
                steps.append((module, attribute))
    if not steps:
        close = names.match(name, sorted(known - {""}), "step for --straight-through")
        return attack_straight_through(models, close)
    wrapped = []
    for module, attribute in dict.fromkeys(steps):
        own = vars(module)
        before = {attribute: own[attribute]} if attribute in own else {}
        wrapped.append(StraightThrough(getattr(module, attribute), name))
        own[attribute] = wrapped[-1]
        _on_handing_back(partial(own.update, before))
        _on_handing_back(partial(own.pop, attribute, None))
    return wrapped


_loans: ContextVar[ExitStack | None] = ContextVar("loans", default=None)


@contextmanager
def handing_back() -> Iterator[None]:
    """Whatever is borrowed inside is put back as it was, however the work ends.

    A copy would not do: it still calls the original through any closure or hook, and many
    modules cannot be copied.
    """
    with ExitStack() as loans:
        loans.callback(_loans.reset, _loans.set(loans))
        yield


def borrow(model: nn.Module) -> None:
    """Note the mode, device, `requires_grad` and gradients of a module that may be the caller's."""
    for module in reachable_modules(model):
        parts: dict[str, nn.Module | Tensor] = dict(module.named_children())
        parts.update(module.named_buffers(recurse=False, remove_duplicate=False))
        parts.update(module.named_parameters(recurse=False, remove_duplicate=False))
        if hasattr(module, "training"):  # Frozen TorchScript has no mode.
            _on_handing_back(partial(setattr, module, "training", module.training))
        _on_handing_back(partial(_restore_parts, module, parts))
        for weight in module.parameters(recurse=False):
            state = weight.data, weight.requires_grad, weight.grad
            _on_handing_back(partial(_restore_weight, weight, *state))
            weight.grad = None
    # Undone first. Some layers, such as LoRA's, change their weights when they are told a mode.
    _on_handing_back(partial(_set_mode, model, getattr(model, "training", False)))


def _set_mode(model: nn.Module, training: bool) -> None:
    with suppress(NotImplementedError):  # An exported program has only the one mode.
        model.train(training)


def reachable_modules(model: nn.Module) -> list[nn.Module]:
    """Its submodules, with those that torch overlooks in a plain list or dict."""
    found: dict[nn.Module, None] = {}
    waiting = [model]
    while waiting:
        for module in waiting.pop().modules():
            if module not in found:
                found[module] = None
                held = (item for value in vars(module).values() for item in _parts(value).values())
                waiting += [item for item in held if isinstance(item, nn.Module)]
    return list(found)


def _on_handing_back(undo: Callable[[], object]) -> None:
    if (loans := _loans.get()) is not None:
        loans.callback(undo)


def _restore_parts(module: nn.Module, parts: Mapping[str, nn.Module | Tensor]) -> None:
    for name, part in parts.items():
        if getattr(module, name) is not part:
            setattr(module, name, part)


def _restore_weight(weight: Tensor, data: Tensor, learns: bool, gradient: Tensor | None) -> None:
    weight.grad = None
    weight.data, weight.grad = data, gradient
    weight.requires_grad_(learns)
