"""The Python API. Its arguments are the command line's flags, under the same names."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from rich.console import Console
from torch import nn

from attacks.contract import Attack
from bench.config.arguments import sort_out
from bench.config.request import EvalRequest, TrainRequest
from bench.models.ensemble import Ensemble
from bench.pipeline import Job
from bench.store.cache import Store
from bench.store.runs import find_run, stored_weights
from defenses.defense import Defense
from reports.formats.flat_rows import result_rows, to_frame

if TYPE_CHECKING:
    import pandas

DefenseLike = str | Defense | type[Defense]
AttackLike = str | Attack | type[Attack]
ArchLike = str | Callable[[tuple[int, int, int], int], nn.Module]


def run(
    defense: DefenseLike | Sequence[DefenseLike] | None = None,
    *,
    dataset: str | Path = "digits",
    arch: ArchLike | None = None,
    members: int = 3,
    seeds: int | Sequence[int] = 0,
    preset: str | None = None,
    epochs: int | None = None,
    settings: Mapping[str, object] | None = None,
    init: str | Path | Sequence[str | Path] | None = None,
    rule: Literal["softmax", "logits", "vote"] = "softmax",
    attack: AttackLike | Sequence[AttackLike] | None = None,
    eps: float | Sequence[float] | None = None,
    norm: Literal["linf", "l2"] = "linf",
    images: int | None = None,
    split: Literal["test", "val"] = "test",
    image_size: int | tuple[int, int] | None = None,
    name: str | None = None,
    save_adversarial: bool = False,
    data_dir: str | Path | None = None,
    device: str | None = None,
    workers: int | None = None,
    out: str | Path = "runs",
    quiet: bool = False,
) -> "pandas.DataFrame":
    """Train and attack ensembles, as `bench run` does, and return a row for each result."""
    return _answer(TrainRequest, locals())


def evaluate(
    model: str | Path | Sequence[str | Path],
    *,
    dataset: str | Path,
    arch: ArchLike | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    relu_slope: float = 0.0,
    model_dir: str | Path = "models",
    preset: str | None = None,
    settings: Mapping[str, object] | None = None,
    rule: Literal["softmax", "logits", "vote"] | None = None,
    attack: AttackLike | Sequence[AttackLike] | None = None,
    eps: float | Sequence[float] | None = None,
    norm: Literal["linf", "l2"] = "linf",
    images: int | None = None,
    split: Literal["test", "val"] = "test",
    image_size: int | tuple[int, int] | None = None,
    name: str | None = None,
    save_adversarial: bool = False,
    data_dir: str | Path | None = None,
    device: str | None = None,
    workers: int | None = None,
    out: str | Path = "runs",
    quiet: bool = False,
) -> "pandas.DataFrame":
    """Attack a given model, as `bench eval` does, and return a row for each result."""
    return _answer(EvalRequest, locals())


def load_ensemble(run: str, *, out: str | Path = "runs", arch: ArchLike | None = None) -> Ensemble:
    """A trained ensemble, by its label or id, in eval mode. It takes images in [0, 1]."""
    store = Store(Path(out).expanduser())
    model = find_run(run, store)
    return Ensemble(stored_weights(model, store, arch).members(store), model.rule).eval()


def _answer(
    kind: type[TrainRequest | EvalRequest], arguments: dict[str, Any]
) -> "pandas.DataFrame":
    fields, placement = sort_out(arguments | {"out": Path(arguments["out"])}, "quiet")
    request, job = kind.of(**fields), Job(placement, Console(stderr=True, quiet=arguments["quiet"]))
    with torch.inference_mode(False):  # The caller may have switched gradients off.
        outcome = job.execute(job.plan(request, job.choose_preset(request.preset)))
    outcome.raise_failures()
    return to_frame(result_rows(outcome.records))
