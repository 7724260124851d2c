"""Short trials of a plug-in architecture or defense, which are compared before any reuse."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from bench.models.architecture import Architecture
from bench.plugins.methods import Method
from bench.plugins.revisions import Trial, responses, revise
from bench.plugins.snapshot import take_snapshot
from bench.train.batches import to_float
from bench.train.loop import Trainer, predicting_modules
from bench.train.train_unit import TrainUnit
from defenses.defense import Defense
from defenses.inputs import Task
from reports.records.sealed import digest

IMAGES = 8


def revised_architecture(
    arch: Architecture, shape: tuple[int, int, int], classes: int, store: Path, stored: object = ()
) -> Architecture:
    """Try its first weights, and its answers in both modes. `stored` is a revision to prefer."""
    if (snapshot := arch.origin.snapshot) is None:
        return arch

    def trial(device: torch.device) -> Iterator[Tensor]:
        member, x = arch.member(shape, classes).to(device), torch.rand(2, *shape).to(device)
        # A factory may get its classes from a registry, where no snapshot of it leads.
        built = take_snapshot([type(module) for module in member.modules()], snapshot.folder)
        yield torch.tensor(list(bytes.fromhex(built.digest)))
        yield from responses(member.eval(), x)
        yield from responses(member.train(), x)
        yield from (each for each in member.state_dict().values() if isinstance(each, Tensor))

    trials = {digest([shape, classes]): trial}
    return replace(arch, origin=revise(arch.origin, trials, store, lambda o: o.source == stored))


def revised_defense(
    method: Method[Defense],
    task: Task,
    store: Path,
    unit: TrainUnit | None = None,
    preferred: Callable[[Method[Defense]], bool] = lambda method: False,
) -> Method[Defense]:
    """Try its preprocessor and combiner, and a few steps of `unit` if it is to train."""

    def predicting(device: torch.device) -> Iterator[Tensor]:
        for name, module in predicting_modules(method.build(), task, 0).items():
            size = (2, *task.shape) if name == "preprocessor" else (task.members, 2, task.classes)
            x = torch.rand(size).to(device)
            yield from responses(module.to(device).eval(), x)
            yield from responses(module.stand_in, x)  # type: ignore[arg-type]

    trials: dict[str, Trial] = {digest([method.settings, repr(task)]): predicting}
    if unit:
        trials[unit.key] = lambda device: _steps(unit, device)
    origin = revise(method.origin, trials, store, lambda o: preferred(replace(method, origin=o)))
    return replace(method, origin=origin)


def _steps(unit: TrainUnit, device: torch.device) -> Iterator[Tensor]:
    """Take two small steps of the first epoch, and two of the last."""
    config = unit.trainer_config()
    recipe = replace(config.recipe, batch_size=IMAGES, precision="float32")
    trainer = Trainer(replace(config, recipe=recipe), unit.fresh_members(), device)
    for epoch in sorted({0, recipe.epochs - 1}):
        rows = None
        if needed := (unit.precomputed or {}).get(epoch):
            surrogate = needed.surrogate.fresh_members()[0].to(device).eval().requires_grad_(False)
            x, known = to_float(config.data.images[:2]), needed.wanted.per_image(config.data)[:2]
            yield (rows := needed.wanted.compute(surrogate, x.to(device), known.to(device)))
            rows = rows.detach()[:1].expand(len(config.data.labels), *rows.shape[1:])
        yield from (loss for loss, _ in islice(trainer.steps(epoch, rows), 2))
    weights = trainer.result().state_dict().values()
    yield torch.cat([each.flatten().float() for each in weights if each.is_floating_point()])
