"""Trying someone's module on real images, to learn how to call it and read its output."""

import warnings
from contextlib import suppress
from itertools import product
from typing import Any

import torch
from torch import Tensor

from bench.errors import InputError
from bench.foreign.classifier import (
    LOGITS_KEY,
    Classifier,
    answers,
    parts_of,
    within_unit_range,
)
from bench.foreign.restoring import evaluating_all, tensors_of

# Wide enough for a softmax in half precision.
PROBABILITY_TOLERANCE = 0.01


@torch.no_grad()
def adapt(
    adapted: Classifier,
    sample: Tensor,
    classes: int,
    name: str,
    *,
    logits: str | None = None,
    standard_classes: bool = False,
) -> Classifier:
    """Set a classifier's attributes, or refuse it if its output cannot be read beyond doubt.

    Args:
        adapted: The user's module, newly wrapped. It is put in eval mode.
        sample: Images in [0, 1], on the module's device.
        classes: How many classes the data has. The module may know more.
        name: The module's name in messages.
        logits: The position or key of the scores among several outputs, if the user gave it.
        standard_classes: Whether the classes are a named dataset's, and so the module's too.
    """
    adapted.tried_on = sample.device
    sample = sample if len(sample) > 1 else torch.cat([sample, sample])
    try:
        with warnings.catch_warnings(action="ignore"), evaluating_all(adapted) as modules:
            answer = _first_answer(adapted, sample[:2])
            adapted.part = _find_scores(answer, logits, classes if standard_classes else 0, name)
            _look_for_gradient_steps(adapted, sample[:2])
            before = [tensor.clone() for tensor in tensors_of(modules)]
            first, scores = answers(adapted.own_scores, sample[:2]), adapted.own_scores(sample)
            changed = not all(map(torch.equal, before, tensors_of(modules)))
            remembers = changed and not first.equal(answers(adapted.own_scores, sample[:2]))
    except InputError:
        raise
    except Exception as error:
        reason = str(error).strip().rpartition("RuntimeError: ")[2] or repr(error)
        raise InputError(
            f"'{name}' cannot classify images of shape {tuple(sample.shape[1:])}: {reason}"
        ) from error
    if not scores.isfinite().all():
        raise InputError(f"'{name}' gives NaN or infinite outputs on clean images.")
    if remembers:
        raise InputError(
            f"'{name}' changes its own tensors as it runs, so an answer depends on the images and "
            "attacks that came before it. Make it reset itself on each call."
        )

    single, sums = scores.shape[1] == 1, scores.float().sum(1)
    adapted.classes = max(2, scores.shape[1])
    if single and not scores.is_floating_point():
        adapted.scores, adapted.classes = "labels", classes
    elif within_unit_range(scores) and (single or (sums - 1).abs().max() < PROBABILITY_TOLERANCE):
        adapted.scores = "probabilities"
    try:
        adapted.own_scores(sample[:1])
    except Exception:
        adapted.fewest_images = 2
    return adapted


def _first_answer(adapted: Classifier, x: Tensor) -> Any:
    """Try float32 and the weights' own precision, first without gradients and then with them."""
    precision = (w.dtype for w in adapted.model.parameters() if w.is_floating_point())
    dtypes = dict.fromkeys([torch.float32, next(precision, torch.float32)])
    errors = []
    for needs_grad_mode, dtype in product([False, True], dtypes):
        adapted.needs_grad_mode, adapted.dtype = needs_grad_mode, dtype
        adapted.adapting = _trainable(adapted) if needs_grad_mode else None
        try:
            return adapted.answer(x)
        except RuntimeError as error:
            errors.append(error)
    raise errors[len(dtypes) - 1]


def _trainable(adapted: Classifier) -> list[int]:
    return [at for at, weight in enumerate(adapted.model.parameters()) if weight.requires_grad]


def _look_for_gradient_steps(adapted: Classifier, x: Tensor) -> None:
    """Detect a module that trains in its forward pass, which frozen weights would silently stop.

    Under `no_grad`, only a module that switches gradients on saves tensors for a backward pass.
    """
    saved: list[None] = []

    def note(tensor: Tensor) -> Tensor:
        saved.append(None)
        return tensor.detach().clone()

    # torch.func refuses these hooks, and takes gradients of frozen weights too.
    with suppress(RuntimeError), torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        adapted.answer(x)
        if saved:
            adapted.adapting = _trainable(adapted)


def _find_scores(answer: Any, chosen: str | None, classes: int, name: str) -> str | int | None:
    if hasattr(answer, "__array__"):
        return None
    parts: dict[str | int, Tensor] = {
        key: part for key, part in parts_of(answer).items() if isinstance(part, Tensor)
    }
    named = [key for key in parts if str(key) == (chosen or LOGITS_KEY)]
    fitting = [key for key, part in parts.items() if part.shape[1:] == (classes,)]
    # A loss, or a map of features, cannot be the scores.
    rows = [key for key, part in parts.items() if part.ndim and part.squeeze().ndim <= 2]
    for found in [named] if chosen else [named, rows, fitting]:
        if len(found) == 1:
            return found[0]
    listed = ", ".join(f"{key}: {tuple(part.shape)}" for key, part in parts.items()) or "no tensor"
    doubt = f"has no output '{chosen}'" if chosen else "nothing says which part decides"
    raise InputError(
        f"'{name}' returns a {type(answer).__name__} ({listed}), and {doubt}. Give the position "
        "or the key of its scores with --logits."
    )
