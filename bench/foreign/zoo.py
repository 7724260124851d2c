"""RobustBench's model zoo."""

import os
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from PIL import Image
from torch import nn

from bench.config import names
from bench.data import ModelInput, ModelTransform
from bench.errors import InputError
from bench.models.hubs.pretrained import require
from bench.models.weight_files import diagnose

PREFIX = "robustbench:"
IMAGENET = "imagenet"
THREAT_MODELS = defaultdict(lambda: "Linf", l2="L2")
"""The zoo has no models for L1 or L0, so those threats meet its L∞ models."""


def weights_path(name: str, dataset: str, norm: str, model_dir: Path) -> Path:
    return model_dir / dataset / THREAT_MODELS[norm] / f"{name}.pt"


def imagenet_input(name: str, norm: str) -> ModelInput:
    """Take an ImageNet entry's own preprocessing, without the last step, which makes a tensor."""
    name, utils = _entry(name, IMAGENET, norm)[0], _import_robustbench().utils
    keys = utils.BenchmarkDataset(IMAGENET), utils.ThreatModel(THREAT_MODELS[norm])
    whole = import_module("robustbench.data").get_preprocessing(*keys, name, None)
    steps = type(whole)(whole.transforms[:-1])
    width, height = steps(Image.new("RGB", (64, 64))).size
    return ModelInput(1000, (), ModelTransform(repr(steps), (height, width), steps), channels=3)


def _entry(name: str, dataset: str, norm: str) -> tuple[str, dict[str, Any]]:
    zoo = {key.value: models for key, models in _import_robustbench().utils.all_models.items()}
    if dataset not in zoo:
        raise InputError(f"RobustBench has no models for {dataset}, only for {', '.join(zoo)}.")
    threat = THREAT_MODELS[norm]
    entries = {key.value: models for key, models in zoo[dataset].items()}.get(threat, {})
    name = names.match(name, list(entries), f"RobustBench {threat} model")
    return name, entries[name]


def load_model(name: str, dataset: str, norm: str, model_dir: Path, allow_code: bool) -> nn.Module:
    name, entry = _entry(name, dataset, norm)
    path, threat = weights_path(name, dataset, norm, model_dir), THREAT_MODELS[norm]
    paths = [path]
    if isinstance(entry["gdrive_id"], list):
        paths = [Path(f"{path}_m{number}.pt") for number in range(len(entry["gdrive_id"]))]
    in_timm = f"{name}_{dataset}_{threat}".lower().replace("-", "_")
    # Only these variables reach the `torch.load` inside it.
    switch = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD" if allow_code else "TORCH_FORCE_WEIGHTS_ONLY_LOAD"
    try:
        with patch.dict(os.environ, {switch: "1"}):
            model: nn.Module = _import_robustbench().load_model(name, model_dir, dataset, threat)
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
    added = aliases.keys() - sys.modules.keys()
    sys.modules.update({name: aliases[name] for name in added})
    try:
        return import_module("robustbench")
    finally:
        for name in added:
            del sys.modules[name]
