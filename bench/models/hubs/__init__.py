"""Pretrained models by name, from timm and from Hugging Face's transformers."""

from pathlib import Path
from typing import Any

from bench.config import names
from bench.errors import InputError, first_line
from bench.models.hubs.pretrained import OWN_FACTORY, WEIGHT_FILES, Pretrained, read_config, require
from bench.models.hubs.timm_model import TimmModel, import_timm
from bench.models.hubs.transformers_model import TransformersModel

TIMM, HF = "timm:", "hf:"


def is_pretrained(reference: object) -> bool:
    return isinstance(reference, str) and reference.lower().startswith((TIMM, HF))


def find_pretrained(reference: str, *, allow_code: bool = False) -> Pretrained:
    """Find the local folder after `timm:` or `hf:`, or else download the model of that name."""
    library, _, name = reference.partition(":")
    folder = Path(name).expanduser()
    if not name:
        raise InputError(f"{reference} must be followed by a model's name or folder.")
    if not folder.is_dir():
        if folder.exists() or name.startswith((".", "/", "~")):
            raise InputError(f"{reference}: there is no folder {folder}.")
        folder = _download(_repository(library.lower(), name), allow_code)
    kind = TimmModel if "architecture" in read_config(folder) else TransformersModel
    return kind(reference, folder.resolve(), allow_code)


def _repository(library: str, name: str) -> str:
    if f"{library}:" == HF:
        require("hf", "transformers")
        return name
    timm = import_timm()
    if "/" in name:
        return name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    known = timm.list_pretrained()
    name = names.match(name, {*known, *(each.partition(".")[0] for each in known)}, "timm model")
    if not (repository := timm.get_pretrained_cfg(name).hf_hub_id):
        raise InputError(f"timm keeps {name} outside Hugging Face's hub. {OWN_FACTORY}")
    return str(repository)


def _download(name: str, allow_code: bool) -> Path:
    """Download into Hugging Face's cache, which also serves the model without a network."""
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
            f"{first_line(error)}"
        ) from error
    return folder
