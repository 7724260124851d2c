"""RobustBench, used as a model zoo."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from bench.config import names
from bench.errors import InputError
from bench.models.weight_files import diagnose

PREFIX = "robustbench:"
THREAT_MODELS = {"linf": "Linf", "l2": "L2"}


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
    try:
        model: nn.Module = robustbench.load_model(name, model_dir, dataset, threat)
    except Exception as error:
        if not path.is_file():
            reason = f"its download failed. Put its weights at {path}"
        elif "state_dict" in str(error):
            reason = f"{path} does not fit it. {error}"
        else:
            reason = f"{path} cannot be read: {diagnose(path, error)}"
        raise InputError(f"RobustBench could not load {name}: {reason}") from error
    return model


def _import_robustbench() -> Any:
    if find_spec("robustbench") is None:
        raise InputError(
            "RobustBench models need the `robustbench` extra: in fdt-bench's folder, run "
            "pip install '.[robustbench]'"
        )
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
