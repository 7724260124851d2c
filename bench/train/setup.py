"""What all units of one ensemble have in common."""

from dataclasses import dataclass

import torch

from bench.data import DataFacts, DataSource, choose_images, load
from bench.errors import BenchError
from bench.models.architecture import Architecture
from defenses.contract import TrainingSet
from defenses.recipe import Recipe


@dataclass(frozen=True)
class Setup:
    source: DataSource
    facts: DataFacts
    arch: Architecture
    recipe: Recipe
    """The shared recipe, before a defense departs from it."""
    seed: int

    @property
    def classes(self) -> int:
        return len(self.facts.class_names)

    @property
    def images(self) -> int:
        return min(self.recipe.images or self.facts.train_images, self.facts.train_images)

    def training_set(self) -> TrainingSet:
        dataset = load(self.source)
        if dataset.facts.fingerprint != self.facts.fingerprint:
            raise BenchError(f"the dataset {self.facts.name} changed while the run was under way")
        x, y = dataset.x_train, dataset.y_train
        if self.images < len(y):
            chosen, _ = choose_images(y, self.images)
            x, y = x[chosen], y[chosen]
        return TrainingSet(torch.from_numpy(x), torch.from_numpy(y), self.classes, self.seed)
