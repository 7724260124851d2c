"""What a request resolves to before any ensemble is named: preset, data, recipe and attacks."""

from collections.abc import Sequence
from itertools import accumulate

from bench.config.presets import Preset
from bench.config.request import Request
from bench.config.settings import SettingLayers
from bench.data import DataSource, describe, pin
from bench.measure.evaluation import Evaluation
from bench.measure.protocol import Protocol
from bench.measure.subject import Subject
from bench.measure.weights import TrainedWeights
from bench.models.architecture import Architecture
from bench.train.ensemble_units import vanilla_member
from bench.train.train_unit import TrainingSetup
from defenses.recipe import Recipe


class Frame:
    def __init__(self, request: Request, preset: Preset, *, need_data: bool) -> None:
        """Without `need_data`, an absent dataset is planned from its official facts."""
        self.request, self.preset = request, preset
        self.source = DataSource(
            request.dataset, request.data_dir, request.split, request.image_size
        )
        if need_data:
            self.source = pin(self.source)
        self.facts = facts = describe(self.source)
        augmentation = {"train.crop_padding": facts.crop_padding, "train.flip": facts.flip}
        defaults = [preset.set, augmentation, facts.settings, preset.datasets.get(facts.name, {})]
        self.layers = SettingLayers(defaults, request.settings)
        self.training = self.layers.resolve(Recipe, ["train"])
        self.recipe = Recipe(**self.training.values)
        self.protocol = Protocol(request, preset, facts, self.layers)

    def setup(self, arch: Architecture, seed: int) -> TrainingSetup:
        return TrainingSetup(self.source, self.facts, arch, self.recipe, seed)

    def evaluation(self, subject: Subject, held_out_arch: Architecture) -> Evaluation:
        # The attacker's ensembles are the same for every defense and seed.
        setup = self.setup(held_out_arch, seed=0)

        def held_out(sizes: Sequence[int]) -> tuple[TrainedWeights, ...]:
            return tuple(
                TrainedWeights(
                    tuple(vanilla_member(setup, "held-out", i) for i in range(end - size, end))
                )
                for size, end in zip(sizes, accumulate(sizes), strict=True)
            )

        return Evaluation(subject, tuple(self.protocol.rows(subject, held_out)))

    def common_flags(self, rule: str) -> list[str]:
        """The words of a repeatable command that `bench run` and `bench eval` share."""
        request = self.request
        words = ["--dataset", request.dataset, "--preset", self.preset.name]
        if request.split != "test":
            words += ["--split", request.split]
        if request.image_size:
            words += ["--image-size", "x".join(map(str, request.image_size))]
        if rule != "softmax":
            words += ["--rule", rule]
        return words + (["--name", request.label] if request.label else [])
