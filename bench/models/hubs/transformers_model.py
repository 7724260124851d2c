"""A model that Hugging Face's transformers saved, with its image processor."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from bench.data import ModelInput, ModelTransform
from bench.errors import InputError, first_line
from bench.models.hubs.pretrained import OWN_FACTORY, Pretrained, require
from bench.models.layouts import Normalisation
from bench.models.weight_files import ALLOW_CODE
from reports.records.sealed import digest

ORANGE = (200, 120, 30)
SIZING_WORDS = ("size", "crop", "resample", "pad", "type")


class TransformersModel(Pretrained):
    def _load(self, auto_class: str, **options: Any) -> Any:
        require("hf", "transformers")
        import transformers

        try:
            with _quiet(transformers.logging):
                return getattr(transformers, auto_class).from_pretrained(
                    self.folder, trust_remote_code=self.allow_code, **options
                )
        except Exception as error:
            if "auto_map" in self.config and not self.allow_code:
                reason = f"it comes with Python code of its own. {ALLOW_CODE}."
            elif "Unrecognized configuration class" in str(error):
                reason = f"a model of the type '{self.config['model_type']}' classifies no images."
            else:
                reason = first_line(error)
            raise InputError(f"{self.name} could not be loaded: {reason}") from error

    def _network(self, classes: int | None) -> nn.Module:
        head = {"num_labels": classes, "ignore_mismatched_sizes": True} if classes else {}
        loaded: tuple[nn.Module, dict[str, Any]] = self._load(
            "AutoModelForImageClassification", output_loading_info=True, dtype=torch.float32, **head
        )
        network, report = loaded
        # transformers fills what a file lacks with random numbers.
        absent = sorted(
            key for key in report["missing_keys"] if not classes or "classif" not in key
        )
        if absent:
            raise self._untrained(f"has no weights for {', '.join(absent[:3])}")
        return network

    def _untrained(self, sign: str) -> InputError:
        return InputError(
            f"{self.name} {sign}, so it is not a trained classifier. A backbone can be "
            f"fine-tuned: bench run --arch {self.name}"
        )

    @cached_property
    def _processor(self) -> Any:
        if not any(self.folder.glob("*processor_config.json")):
            raise InputError(
                f"{self.name} has no preprocessor_config.json, which says how its images are "
                "prepared. Save its image processor into the same folder."
            )
        return self._load("AutoImageProcessor")

    def _processed(self, image: Image.Image) -> Tensor:
        pixels: Tensor = self._processor(image.convert("RGB"), return_tensors="pt")["pixel_values"]
        if pixels.ndim != 4:
            raise InputError(f"{self.name} takes patches, and not whole images. {OWN_FACTORY}")
        return pixels[0].double()

    @cached_property
    def normalisation(self) -> Normalisation:
        """Read off what becomes of black and white, which covers every way to configure it."""
        black, white = (
            self._processed(Image.new("RGB", (64, 64), colour)).mean((1, 2))
            for colour in ("black", "white")
        )
        std = 1 / (white - black)
        mean = -black * std
        return tuple(mean.round(decimals=5).tolist()), tuple(std.round(decimals=5).tolist())

    @cached_property
    def expects(self) -> ModelInput:
        saved_as = (self.config.get("architectures") or [""])[0]
        if saved_as.endswith("Model") and "auto_map" not in self.config:
            raise self._untrained(f"was saved as a bare {saved_as}")
        labels = self._load("AutoConfig").id2label
        if len(labels) == 1:  # A single logit tells two classes apart, and names neither.
            return ModelInput(2, (), self.transform, channels=3)
        class_names = tuple((str(labels[index]),) for index in sorted(labels))
        return ModelInput(len(labels), class_names, self.transform, channels=3)

    def _apply(self, image: Image.Image) -> Image.Image:
        """Run the whole processor, and undo its normalisation, which is a step of the model."""
        mean, std = map(torch.tensor, self.normalisation)
        pixels = 255 * (self._processed(image).permute(1, 2, 0) * std + mean)
        return Image.fromarray(pixels.round().clamp(0, 255).byte().numpy())

    @cached_property
    def transform(self) -> ModelTransform:
        orange = self._apply(Image.new("RGB", (64, 64), ORANGE))
        if orange.getpixel((orange.width // 2, orange.height // 2)) != ORANGE:
            raise InputError(
                f"{self.name} does more to its images than resize, crop and normalise them. "
                f"{OWN_FACTORY}"
            )
        settings = sorted(self._processor.to_dict().items())
        sizing = [each for each in settings if any(word in each[0] for word in SIZING_WORDS)]
        return ModelTransform(f"transformers {sizing}", (orange.height, orange.width), self._apply)

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        vision = self.config.get("vision_config") or self.config
        if "patch_size" not in vision or self.config["model_type"].startswith("convnext"):
            return None
        _, height, width = self._processed(Image.new("RGB", (64, 64))).shape
        return height, width

    @property
    def digest(self) -> str:
        """Add the processor's image size to the hash if it is not the model's, as for DINOv2."""
        size, stated = self.fixed_size, self.config.get("image_size")
        same = size is None or stated in (size[0], list(size))
        return super().digest if same else digest([super().digest, size])


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Silence transformers' notes and progress bars, since we report missing weights ourselves."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
