"""One step on noise, to refuse a stranger's architecture before any long work."""

from dataclasses import replace

import torch

from bench.errors import InputError
from bench.models.architecture import check_classifier
from bench.running.devices import seeded
from bench.train.loop import Course, Trainer
from bench.train.members import TrainUnit
from defenses.contract import Task, TrainingSet

TRIAL_IMAGES = 4


def try_a_step(unit: TrainUnit) -> None:
    setup, defense, cpu = unit.setup, unit.defense.build(), torch.device("cpu")
    shape, classes, name = setup.facts.shape, setup.classes, setup.arch.origin.name
    with seeded(0, cpu):
        members = [setup.arch.member(shape, classes) for _ in unit.indices]
        images = torch.randint(256, (TRIAL_IMAGES, *shape), dtype=torch.uint8)
        check_classifier(members[0], name, images / 255, classes)
        if unit.precomputed:
            return  # Its step needs a trained surrogate.
        data = TrainingSet(images, torch.arange(TRIAL_IMAGES) % classes, classes, seed=0)
        recipe = replace(unit.recipe, batch_size=TRIAL_IMAGES)
        task = Task(unit.size, classes, shape, recipe.epochs)
        course = Course(defense, recipe, task, data, None if defense.joint else 0, seed=0)
        try:
            next(Trainer(course, members, cpu).steps(0, None))
        except Exception as error:
            raise InputError(f"{unit.defense.name} cannot train {name}: {error!r}") from error
