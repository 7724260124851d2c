"""The units that make an ensemble, with what they need first."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from bench.config.settings import SettingLayers, as_json, is_file_name
from bench.devices.seeding import seeded
from bench.errors import BenchError, InputError
from bench.models.architecture import Architecture, check_classifier
from bench.models.checkpoints import GivenWeights
from bench.plugins.methods import Method, resolve
from bench.store.cache import Store
from bench.train.loop import Trainer, TrainerConfig
from bench.train.monitor import Monitor
from bench.train.precomputed import PrecomputeUnit
from bench.train.train_unit import Role, TrainingSetup, TrainUnit
from bench.train.trials import revised_architecture
from defenses.defense import Defense
from defenses.inputs import Task, TrainingSet
from defenses.recipe import Recipe
from reports.records import Training

TRIAL_IMAGES = 4


def vanilla_member(setup: TrainingSetup, role: Role, index: int) -> TrainUnit:
    vanilla = resolve(Defense, "vanilla", SettingLayers([], {}))
    return TrainUnit(setup, vanilla, role, (index,), size=index + 1)


def ensemble_units(
    setup: TrainingSetup,
    method: Method[Defense],
    size: int,
    given: GivenWeights | None,
    stand_ins: bool,
    monitor: Monitor | None = None,
) -> tuple[TrainUnit, ...]:
    defense = method.build()
    recipe = defense.recipe(setup.recipe)
    task = Task(size, setup.classes, setup.facts.shape, recipe.epochs)
    try:
        if recipe.images != setup.recipe.images:
            raise ValueError("its recipe changes `images`. Choose its images in `plan_epoch`")
        defense.check(task)
    except ValueError as error:
        raise InputError(f"{method.name} cannot train this ensemble: {error}.") from error

    wanted = {
        epoch: needed
        for epoch in range(task.epochs)
        if (needed := defense.precomputed(task, epoch)) is not None
    }
    units = {}
    for needed in set(wanted.values()):
        surrogate = _surrogate(setup, needed.surrogate, needed.surrogate_epochs, stand_ins)
        units[needed] = PrecomputeUnit(needed, method.origin, _on_the_images_of(setup, surrogate))
    network = defense.frozen_network()
    frozen = _surrogate(setup, network, 0, stand_ins) if network else None
    precomputed = {epoch: units[needed] for epoch, needed in wanted.items()}

    def unit(indices: tuple[int, ...]) -> TrainUnit:
        warm = defense.warm_start() and given is None
        start = tuple(vanilla_member(setup, "member", index) for index in indices if warm)
        return TrainUnit(
            setup, method, "member", indices, size, start, given, precomputed, frozen, monitor
        )

    if defense.joint:
        return (unit(tuple(range(size))),)
    return tuple(unit((index,)) for index in range(size))


def _surrogate(setup: TrainingSetup, network: str, epochs: int, stand_ins: bool) -> TrainUnit:
    if is_file_name(network):
        path = Path(network).expanduser()
        given = GivenWeights.read([path], None, setup.facts.shape, setup.classes)
        # Trained for no epochs, it is the file's first member whatever the members' recipe.
        untrained = replace(setup, arch=given.arch, recipe=Recipe(epochs=0))
        return replace(vanilla_member(untrained, "surrogate", 0), given=given)
    arch = setup.arch
    if network != "same":
        arch = Architecture.find(network, narrow=stand_ins)
        arch = revised_architecture(arch, setup.facts.shape, setup.classes, setup.store)
    recipe = replace(setup.recipe, epochs=epochs or setup.recipe.epochs)
    return vanilla_member(replace(setup, arch=arch, recipe=recipe), "surrogate", 0)


def _on_the_images_of(setup: TrainingSetup, surrogate: TrainUnit) -> TrainUnit:
    """Give the surrogate the members' training images, since rows are precomputed for those."""
    recipe = replace(surrogate.setup.recipe, images=setup.recipe.images)
    return replace(surrogate, setup=replace(surrogate.setup, recipe=recipe))


def config_on_noise(unit: TrainUnit, images: int) -> TrainerConfig:
    """Configure the unit's training on random pixels, which needs no dataset."""
    task, defense = unit.task, unit.defense.build()
    rows = torch.arange(images)
    pixels = torch.randint(256, (TRIAL_IMAGES, *task.shape), dtype=torch.uint8)[rows % TRIAL_IMAGES]
    data = TrainingSet(pixels, rows % task.classes, task.classes, seed=0)
    return TrainerConfig(defense, unit.recipe, task, data, None if defense.joint else 0, seed=0)


def try_a_step(unit: TrainUnit, device: torch.device) -> None:
    """Take one step on noise, to refuse a plug-in architecture before any long work."""
    task, arch = unit.task, unit.setup.arch
    with seeded(0, device):
        members = [arch.member(task.shape, task.classes) for _ in unit.indices]
        config, name = config_on_noise(unit, TRIAL_IMAGES), arch.origin.name
        x = config.data.images.to(device) / 255
        check_classifier(members[0].to(device), name, x, task.classes)
        if unit.precomputed:
            return  # Its step needs a trained surrogate.
        config = replace(config, recipe=replace(unit.recipe, batch_size=TRIAL_IMAGES))
        try:
            next(Trainer(config, members, device).steps(0, None))
        except Exception as error:
            raise InputError(f"{unit.defense.name} cannot train {name}: {error!r}") from error


def training_cost(units: Sequence[TrainUnit], store: Store) -> Training:
    own = [header.info for unit in units if (header := unit.header(store))]
    if len(own) < len(units):
        raise BenchError("a member's weights went missing; run the command again")
    before = {key: cost for info in own for key, cost in info.prerequisites.items()}.values()
    # The members of a warm start share their epochs, as those of the ensemble do.
    epochs_by_role = {cost.role: cost.epochs for cost in before}
    recipe = units[0].recipe
    return Training(
        recipe=as_json(recipe),
        epochs=recipe.epochs,
        images=units[0].setup.images,
        steps=sum(info.steps for info in own),
        seconds=sum(info.seconds for info in own),
        prerequisite_epochs=sum(epochs_by_role.values()),
        prerequisite_seconds=sum(cost.seconds for cost in before),
        peak_memory_bytes=max(info.peak_memory_bytes for info in own),
        loss_curves=[info.losses for info in own],
        monitored=[info.monitored for info in own if info.monitored],
    )
