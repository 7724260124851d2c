"""The preset, data, recipe and attacks of a request, which all of its ensembles share."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.config.options import Decides
from bench.config.presets import Preset
from bench.config.request import EvalRequest, TrainRequest
from bench.config.settings import SettingLayers
from bench.data import DataSource, ModelInput, describe, pin, read_class_map
from bench.measure.evaluation import MEASUREMENTS, Evaluation
from bench.measure.protocol import Protocol
from bench.measure.spec import EnsembleSpec
from bench.models.architecture import Architecture
from bench.train.train_unit import TrainingSetup
from defenses.recipe import Recipe
from reports.records import StoredFinding

SEEN_IN_TRAINING = StoredFinding(
    code="seen-in-training",
    message="--split val attacks images from the training set, and given weights were most "
    "likely trained on them, so these accuracies are too high.",
    advice="Use them only to choose between settings, and report the test split.",
)


class ResolvedRequest:
    def __init__(
        self,
        request: TrainRequest | EvalRequest,
        preset: Preset,
        *,
        need_data: bool,
        model: ModelInput | None = None,
        store: Path = Path("runs"),
    ) -> None:
        """Without `need_data`, an absent dataset is planned from its official facts.

        With `model`, the data is read as a given model expects it.
        """
        self.request, self.preset, self.store = request, preset, store
        self.source = DataSource(
            request.dataset,
            request.data_dir,
            request.split,
            request.image_size,
            request.resize,
            request.images or max(preset.images, preset.expensive_images),
        )
        if model:
            self.follow(model)
        else:
            self._resolve(pin(self.source) if need_data else self.source)

    def follow(self, model: ModelInput) -> None:
        """Label the data by a given model's outputs, which may be known only once it was tried."""
        given = self.request.class_map if isinstance(self.request, EvalRequest) else None
        class_map = () if given is None else read_class_map(given, model.outputs)
        self._resolve(pin(replace(self.source, model=model, class_map=class_map, fingerprint=None)))

    def _resolve(self, source: DataSource) -> None:
        request, preset = self.request, self.preset
        self.source = source
        self.facts = facts = describe(source)
        augmentation = {"train.crop_padding": facts.crop_padding, "train.flip": facts.flip}
        defaults = [preset.set, augmentation, facts.settings, preset.datasets.get(facts.name, {})]
        self.layers = SettingLayers(defaults, request.settings)
        self.training = self.layers.resolve(Recipe, ["train"])
        self.recipe = Recipe(**self.training.values)
        self.protocol = Protocol(request, preset, facts, self.layers, MEASUREMENTS, self.store)

    def setup(self, arch: Architecture, seed: int) -> TrainingSetup:
        return TrainingSetup(self.source, self.facts, arch, self.recipe, seed, self.store)

    def evaluation(
        self, options: dict[str, Any], held_out: Architecture, **fields: Any
    ) -> Evaluation:
        """`options` narrow the request to one ensemble, and `fields` complete its spec."""
        request = self.request
        chosen = request.chosen(Decides.VALUE, Decides.SPEC)
        dataset = request.dataset if isinstance(request.dataset, str) else f"<{self.facts.name}>"
        shared = {"dataset": dataset, "preset": self.preset.name}
        if not isinstance(chosen.get("class_map", ""), str):
            shared["class_map"] = ",".join(f"{name}={to}" for name, to in self.source.class_map)
        spec = EnsembleSpec(
            asked_by=type(request),
            options=_in_reading_order(chosen | shared | options),
            source=self.source,
            facts=self.facts,
            store=self.store,
            # The attacker's ensembles are the same for every defense and seed.
            held_out=self.setup(held_out, seed=0),
            **{"preset": self.preset.name, **fields},
        )
        return Evaluation.of(spec, self.protocol)


def _in_reading_order(options: dict[str, Any]) -> dict[str, Any]:
    first = ("models", "defenses", "dataset", "preset")
    return {name: options[name] for name in first if name in options} | options
