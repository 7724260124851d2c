"""A short trial of someone's module, which is compared before any of its results is reused."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from bench.plugins.reads import import_reads
from bench.plugins.registry import Origin, installed_package, observed, refuse_changed_inputs
from bench.plugins.revisions import agree, responses, revise, sketch
from bench.store.cache import tensor_digest

Models = Sequence[tuple[nn.Module, torch.device]]

GRADIENT_IMAGES = 2
# A worker only has to notice another model, and may run this one in half precision.
WORKER_TOLERANCE = 0.02


def revised_model(name: str, models: Models, sample: Tensor, store: Path) -> Origin:
    """Return the revision of the modules, whose snapshot includes their weights."""
    modules = [model for model, _ in models]
    package = installed_package(getattr(modules[0], "model", None))
    origin = observed(Origin(name, None, name, package=package), modules)
    imported = (read for module in origin.modules for read in import_reads(module))
    origin = replace(origin, inputs=frozenset(read for read in imported if read.kind == "file"))
    trials = {
        _answers_key(sample): partial(_answers, models, sample),
        tensor_digest({"gradients": sample}): partial(_gradients, models, sample),
    }
    return revise(origin, trials, store)


def answers_as_planned(origin: Origin, models: Models, sample: Tensor) -> bool:
    """Compare a worker's model with the planned one. A model that never repeats always passes."""
    refuse_changed_inputs(origin)
    first, second = (sketch(partial(_answers, models, sample)) for _ in range(2))
    planned = origin.evidence.trials.get(_answers_key(sample), first)
    return agree(planned, first, WORKER_TOLERANCE) or not agree(first, second)


def _answers_key(sample: Tensor) -> str:
    return tensor_digest({"answers": sample})


def _answers(models: Models, sample: Tensor, _: torch.device) -> Iterator[Tensor]:
    for model, x in _with_images(models, sample):
        with torch.no_grad():
            scores = model(x)
        yield scores


def _gradients(models: Models, sample: Tensor, _: torch.device) -> Iterator[Tensor]:
    for model, x in _with_images(models, sample[:GRADIENT_IMAGES]):
        yield from responses(model, x)


def _with_images(models: Models, sample: Tensor) -> Iterator[tuple[nn.Module, Tensor]]:
    # Two models with hard decisions may agree on clean images, and seldom on noise.
    x = sample.clone()
    x[1::2] = (x[1::2] + torch.rand(x[1::2].shape)) / 2
    return ((model, x.to(device)) for model, device in models)
