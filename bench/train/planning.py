"""The units that make an ensemble, with what they need first."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.config.settings import SettingLayers, as_json, is_file_name
from bench.errors import BenchError, InputError
from bench.models.architecture import Architecture
from bench.models.checkpoints import GivenWeights
from bench.plugins.methods import Method, resolve
from bench.store.cache import Store
from bench.train.members import Role, TrainUnit
from bench.train.precomputed import PrecomputeUnit
from bench.train.setup import Setup
from defenses.contract import Defense, Precomputed, Task
from defenses.recipe import Recipe
from reports.records import Training


def vanilla_member(setup: Setup, role: Role, index: int) -> TrainUnit:
    vanilla = resolve(Defense, "vanilla", SettingLayers([], {}))
    return TrainUnit(setup, vanilla, role, (index,), size=index + 1)


def ensemble_units(
    setup: Setup, method: Method[Defense], size: int, given: GivenWeights | None, stand_ins: bool
) -> tuple[TrainUnit, ...]:
    defense = method.build()
    task = Task(size, setup.classes, setup.facts.shape, defense.recipe(setup.recipe).epochs)
    try:
        defense.check(task)
    except ValueError as error:
        raise InputError(f"{method.name} cannot train this ensemble: {error}.") from error

    wanted = {
        epoch: needed
        for epoch in range(task.epochs)
        if (needed := defense.precomputed(task, epoch)) is not None
    }
    units = {
        needed: PrecomputeUnit(needed, method.origin.source, _surrogate(setup, needed, stand_ins))
        for needed in set(wanted.values())
    }
    precomputed = {epoch: units[needed] for epoch, needed in wanted.items()}

    def unit(indices: tuple[int, ...]) -> TrainUnit:
        warm = defense.warm_start() and given is None
        start = tuple(vanilla_member(setup, "member", index) for index in indices if warm)
        return TrainUnit(setup, method, "member", indices, size, start, given, precomputed)

    if defense.joint:
        return (unit(tuple(range(size))),)
    return tuple(unit((index,)) for index in range(size))


def _surrogate(setup: Setup, needed: Precomputed, stand_ins: bool) -> TrainUnit:
    if is_file_name(needed.surrogate):
        path = Path(needed.surrogate).expanduser()
        given = GivenWeights.read([path], None, setup.facts.shape, setup.classes)
        # Trained for no epochs, it is the file's first member whatever the members' recipe.
        untrained = replace(setup, arch=given.arch, recipe=Recipe(epochs=0))
        return replace(vanilla_member(untrained, "surrogate", 0), given=given)
    same = needed.surrogate == "same"
    arch = setup.arch if same else Architecture.find(needed.surrogate, stand_in=stand_ins)
    recipe = replace(setup.recipe, epochs=needed.surrogate_epochs or setup.recipe.epochs)
    return vanilla_member(replace(setup, arch=arch, recipe=recipe), "surrogate", 0)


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
    )
