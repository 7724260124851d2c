"""Pretrained models by name: timm's, Hugging Face's and RobustBench's."""

import hashlib
import json
import math
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from bench.config import names
from bench.data import ModelInput, Resizing
from bench.data.images import resized
from bench.errors import InputError
from bench.models.weight_files import ALLOW_CODE, diagnose, read_file
from reports.records.sealed import digest

ROBUSTBENCH, TIMM, HF = "robustbench:", "timm:", "hf:"
THREAT_MODELS = {"linf": "Linf", "l2": "L2"}
WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")
CONVNEXT_STRETCHES_FROM = 384
# In levels out of 255, on average. Pillow's and torch's filters differ by a fraction of one.
RESIZING_TOLERANCE = 1.0
OWN_FACTORY = "Load it in a file.py:factory, and size the images with --resize and --image-size."

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the standard deviation of each channel."""


def require(extra: str, *modules: str) -> None:
    """Refuse to go on without the libraries of one of the project's extras."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"This model needs {' and '.join(missing)}, from the `{extra}` extra: in fdt-bench's "
            f"folder, run pip install '.[{extra}]'"
        )


def is_pretrained(reference: object) -> bool:
    return isinstance(reference, str) and reference.lower().startswith((TIMM, HF))


@dataclass(frozen=True)
class Pretrained(ABC):
    """A model as timm or transformers saves it: a folder with `config.json` and the weights."""

    name: str
    """What messages call it."""
    folder: Path
    allow_code: bool = False

    @staticmethod
    def find(reference: str, *, allow_code: bool = False) -> "Pretrained":
        """`timm:` or `hf:`, and then a local folder or a name, which is downloaded."""
        library, _, name = reference.partition(":")
        folder = Path(name).expanduser()
        if not name:
            raise InputError(f"{reference} must be followed by a model's name or folder.")
        if not folder.is_dir():
            if folder.exists() or name.startswith((".", "/", "~")):
                raise InputError(f"{reference}: there is no folder {folder}.")
            folder = _download(_repository(library.lower(), name), allow_code)
        kind = _Timm if "architecture" in _read_config(folder) else _Transformers
        return kind(reference, folder.resolve(), allow_code)

    @cached_property
    def config(self) -> dict[str, Any]:
        return _read_config(self.folder)

    @property
    def digest(self) -> str:
        """Of its configuration and weights."""
        patterns = ("*config.json", *WEIGHT_FILES)
        files = (file for pattern in patterns for file in self.folder.glob(pattern))
        return digest({file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files})

    def network(self, classes: int | None = None) -> nn.Module:
        """With its weights. A number of `classes` other than its own gives it a new head."""
        try:
            return self._network(classes)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{self.name} could not be loaded: {_first_line(error)}") from error

    @abstractmethod
    def _network(self, classes: int | None) -> nn.Module: ...

    @property
    @abstractmethod
    def expects(self) -> ModelInput: ...

    @property
    @abstractmethod
    def normalisation(self) -> Normalisation: ...

    @property
    @abstractmethod
    def fixed_size(self) -> tuple[int, int] | None:
        """The only size of image that it takes, as a transformer does; else None."""


class _Timm(Pretrained):
    @cached_property
    def settings(self) -> dict[str, Any]:
        """timm's `pretrained_cfg`. Older files have it at the top."""
        given = self.config.get("pretrained_cfg", {}) | self.config
        known = asdict(_import_timm().models.PretrainedCfg())
        return {key: given.get(key, default) for key, default in known.items()}

    def _network(self, classes: int | None) -> nn.Module:
        settings = self.settings
        files = [file for pattern in WEIGHT_FILES for file in sorted(self.folder.glob(pattern))]
        if not files:
            raise InputError(f"{self.name} has no model.safetensors or pytorch_model.bin.")
        # Handed over as tensors, since timm's own reader lets a pickle run code.
        weights = {"state_dict": read_file(files[0]), "source": None, "custom_load": False}
        arguments = self.config.get("model_args", {}) | {
            "num_classes": classes or settings["num_classes"]
        }
        network: nn.Module = _import_timm().create_model(
            self.config["architecture"], True, settings | weights, **arguments
        )
        vars(network)["pretrained_cfg"].pop("state_dict", None)
        return network

    @cached_property
    def expects(self) -> ModelInput:
        settings = self.settings
        channels, *size = settings["input_size"]
        height, width = (math.floor(side / settings["crop_pct"]) for side in size)
        stretched = settings["crop_mode"] == "squash"
        if not stretched and (settings["crop_mode"] != "center" or height != width):
            raise InputError(f"{self.name} pads its images, or crops them oblong. {OWN_FACTORY}")
        resize = (height, width) if stretched else height
        resizing = Resizing(resize, (size[0], size[1]), settings["interpolation"])
        described = settings["label_descriptions"]
        described = described if isinstance(described, dict) else {}
        labels = tuple(
            (described[label], str(label)) if label in described else (str(label),)
            for label in settings["label_names"] or ()
        )
        return ModelInput(settings["num_classes"], labels, resizing, channels)

    @property
    def normalisation(self) -> Normalisation:
        return tuple(self.settings["mean"]), tuple(self.settings["std"])

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        _, height, width = self.settings["input_size"]
        return (height, width) if self.settings["fixed_input_size"] else None


class _Transformers(Pretrained):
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
                reason = _first_line(error)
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
        pixels: Tensor = self._processor(image, return_tensors="pt")["pixel_values"][0]
        return pixels.double()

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
        resizing = self._resizing()
        if not self._reproduces(resizing):
            raise InputError(
                f"{self.name} does more to its images than resize, crop and normalise them. "
                f"{OWN_FACTORY}"
            )
        if len(labels) == 1:  # A single logit tells two classes apart, and names neither.
            return ModelInput(2, (), resizing, channels=3)
        class_names = tuple((str(labels[index]),) for index in sorted(labels))
        return ModelInput(len(labels), class_names, resizing, channels=3)

    def _resizing(self) -> Resizing:
        processor = self._processor
        _, height, width = self._processed(Image.new("RGB", (64, 64))).shape
        size, share = dict(processor.size), getattr(processor, "crop_pct", None) or 1
        resize: int | tuple[int, int]
        if not (side := size.get("shortest_edge")):
            resize = int(size["height"] / share), int(size["width"] / share)
        elif share < 1 and side >= CONVNEXT_STRETCHES_FROM:
            resize = side, side
        else:
            resize = int(side / share)
        interpolation = Image.Resampling(processor.resample).name.lower()
        return Resizing(resize, (height, width), interpolation, round_crop_down=True)

    def _reproduces(self, resizing: Resizing) -> bool:
        """Whether our preparation of a picture gives what the model's own processor does."""
        rows, columns = np.mgrid[:375, :500]
        waves = [np.sin(rows / 9), np.sin(columns / 11), np.sin((rows + columns) / 17)]
        picture = np.rint(128 + 100 * np.stack(waves)).astype(np.uint8)
        mean, std = (torch.tensor(values)[:, None, None] for values in self.normalisation)
        theirs = 255 * (self._processed(Image.fromarray(picture.transpose(1, 2, 0))) * std + mean)
        ours = torch.from_numpy(resized(picture[None], resizing)[0])
        return (
            ours.shape == theirs.shape and float((ours - theirs).abs().mean()) < RESIZING_TOLERANCE
        )

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        size = self.config.get("image_size") if "patch_size" in self.config else None
        if not size or self.config["model_type"].startswith("convnext"):
            return None
        return (size, size) if isinstance(size, int) else (size[0], size[1])


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """We report what matters in transformers' notes on loading, and draw our own progress."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _import_timm() -> Any:
    require("timm", "timm")
    with warnings.catch_warnings(action="ignore"):  # Of what it uses that torch has deprecated.
        return import_module("timm")


def _repository(library: str, name: str) -> str:
    if f"{library}:" == HF:
        require("hf", "transformers")
        return name
    timm = _import_timm()
    if "/" in name:
        return name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    known = timm.list_pretrained()
    name = names.match(name, {*known, *(each.partition(".")[0] for each in known)}, "timm model")
    if not (repository := timm.get_pretrained_cfg(name).hf_hub_id):
        raise InputError(f"timm keeps {name} outside Hugging Face's hub. {OWN_FACTORY}")
    return str(repository)


def _download(name: str, allow_code: bool) -> Path:
    """Into Hugging Face's cache, which also serves it without a network."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    quiet = {"disable": None, "leave": False, "delay": 1}

    class OnTerminals(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | quiet)  # type: ignore[no-untyped-call]

    repository, _, revision = name.partition("@")
    patterns = ["*.json", "*.py"] if allow_code else ["*.json"]
    try:
        for weights in WEIGHT_FILES:
            wanted = [*patterns, weights]
            folder = Path(
                snapshot_download(
                    repository,
                    revision=revision or None,
                    allow_patterns=wanted,
                    tqdm_class=OnTerminals,
                )
            )
            if any(folder.glob(weights)):
                break
    except Exception as error:
        raise InputError(
            f"'{name}' is not a folder, and could not be downloaded from Hugging Face's hub: "
            f"{_first_line(error)}"
        ) from error
    return folder


def _read_config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_text("utf-8-sig")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{folder} has no usable config.json, as transformers and timm save it: {error}"
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or repr(error)


def weights_path(name: str, dataset: str, norm: str, model_dir: Path) -> Path:
    return model_dir / dataset / THREAT_MODELS[norm] / f"{name}.pt"


def load_zoo_model(name: str, dataset: str, norm: str, model_dir: Path) -> nn.Module:
    robustbench = _import_robustbench()
    zoo = {key.value: models for key, models in robustbench.utils.all_models.items()}
    if dataset not in zoo:
        raise InputError(f"RobustBench has no models for {dataset}, only for {', '.join(zoo)}.")
    threat = THREAT_MODELS[norm]
    known = [n for key, models in zoo[dataset].items() if key.value == threat for n in models]
    name = names.match(name, known, f"RobustBench {threat} model")
    path = weights_path(name, dataset, norm, model_dir)
    entry = next(each for key, each in zoo[dataset].items() if key.value == threat)[name]
    paths = [path]
    if isinstance(entry["gdrive_id"], list):
        paths = [Path(f"{path}_m{number}.pt") for number in range(len(entry["gdrive_id"]))]
    in_timm = f"{name}_{dataset}_{threat}".lower().replace("-", "_")
    try:
        model: nn.Module = robustbench.load_model(name, model_dir, dataset, threat)
    except Exception as error:
        listed = " and ".join(map(str, paths))
        if import_module("timm").is_model(in_timm):
            reason = f"it comes through timm's cache, and not from --model-dir. {error}"
        elif absent := [str(each) for each in paths if not each.is_file()]:
            reason = f"its download failed. Put its weights at {' and '.join(absent)}"
        elif "state_dict" in str(error):
            reason = f"{listed} does not fit it. {error}"
        elif len(paths) > 1:
            reason = f"one of {listed} cannot be read: {error}"
        else:
            reason = f"{path} cannot be read: {diagnose(path, error)}"
        raise InputError(f"RobustBench could not load {name}: {reason}") from error
    return model


def _import_robustbench() -> Any:
    require("robustbench", "robustbench")
    # It imports these three, which it does not install, for parts that we never call.
    aliases = {
        "pkg_resources": ModuleType("pkg_resources"),
        "autoattack": import_module("pyautoattack"),
        "autoattack.state": import_module("pyautoattack.state"),
    }
    lent = aliases.keys() - sys.modules.keys()
    sys.modules.update({name: aliases[name] for name in lent})
    try:
        return import_module("robustbench")
    finally:
        for name in lent:
            del sys.modules[name]
