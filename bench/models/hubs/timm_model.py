"""A model that timm built, saved by timm itself or by transformers."""

import warnings
from dataclasses import asdict
from functools import cached_property
from importlib import import_module
from typing import Any

from PIL import Image
from torch import nn

from bench.data import ModelInput, ModelTransform
from bench.errors import InputError
from bench.models.hubs.pretrained import WEIGHT_FILES, Pretrained, require
from bench.models.layouts import Normalisation
from bench.models.weight_files import find_states, read_file


class TimmModel(Pretrained):
    @cached_property
    def arguments(self) -> dict[str, Any]:
        return self.config.get("model_args") or {}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """timm's `pretrained_cfg`. Older files have it at the top, with `labels` for the names."""
        stated = [*self.config.get("pretrained_cfg", {}).items(), *self.config.items()]
        given = {key: value for key, value in stated if value is not None}
        given.setdefault("label_names", given.get("labels"))
        known = asdict(import_timm().models.PretrainedCfg())
        settings = {key: given.get(key, default) for key, default in known.items()}
        # Older exports kept the input size of the model that they were fine-tuned from.
        channels, *size = settings["input_size"]
        if settings["fixed_input_size"] and (side := self.arguments.get("img_size")):
            size = [side, side] if isinstance(side, int) else side
        return settings | {"input_size": (self.arguments.get("in_chans") or channels, *size)}

    def _network(self, classes: int | None) -> nn.Module:
        files = [file for pattern in WEIGHT_FILES for file in sorted(self.folder.glob(pattern))]
        if not files:
            raise InputError(f"{self.name} has no model.safetensors or pytorch_model.bin.")
        saved = next(iter(find_states(read_file(files[0]), files[0]).values()))
        state = {key.removeprefix("timm_model."): value for key, value in saved.items()}
        # Handed over as tensors, since timm's own reader may let a pickle run code.
        weights = {"state_dict": state, "source": None, "custom_load": False}
        ours = {"num_classes": classes or self.settings["num_classes"], "checkpoint_path": ""}
        network: nn.Module = import_timm().create_model(
            self.config["architecture"], True, self.settings | weights, **self.arguments | ours
        )
        vars(network)["pretrained_cfg"].pop("state_dict", None)
        return network

    @property
    def expects(self) -> ModelInput:
        outputs, names = self.settings["num_classes"], self.settings["label_names"] or []
        if isinstance(names, dict):
            names = [names.get(str(index), index) for index in range(outputs)]
        described = self.settings["label_descriptions"]
        described = described if isinstance(described, dict) else {}
        labels = tuple(
            (described[name], str(name)) if name in described else (str(name),) for name in names
        )
        return ModelInput(outputs, labels, self.transform, self.settings["input_size"][0])

    @cached_property
    def _steps(self) -> list[Any]:
        """timm's transform, without its last two steps, which make a tensor and normalise it."""
        data = import_timm().data
        return list(
            data.create_transform(**data.resolve_data_config(self.settings)).transforms[:-2]
        )

    def _apply(self, image: Image.Image) -> Image.Image:
        image = image.convert("RGB") if self.settings["input_size"][0] == 3 else image
        for step in self._steps:
            image = step(image)
        return image

    @property
    def transform(self) -> ModelTransform:
        described = [self.settings[key] for key in ("interpolation", "crop_pct", "crop_mode")]
        return ModelTransform(f"timm {described}", self.settings["input_size"][1:], self._apply)

    @property
    def normalisation(self) -> Normalisation:
        return tuple(self.settings["mean"]), tuple(self.settings["std"])

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        return self.transform.size if self.settings["fixed_input_size"] else None


def import_timm() -> Any:
    require("timm", "timm")
    with warnings.catch_warnings(action="ignore"):  # It uses deprecated parts of torch.
        return import_module("timm")
