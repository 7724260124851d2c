"""The Python API. Its arguments are the command line's flags, under the same names."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from rich.console import Console
from torch import nn
from torch.utils.data import DataLoader, Dataset

from attacks.contract import Attack
from bench.config import names
from bench.config.options import Options, options_of
from bench.config.request import EvalRequest, Placement, TrainRequest
from bench.errors import InputError
from bench.foreign.restoring import restore_on_exit
from bench.models.ensemble import Ensemble
from bench.pipeline import Pipeline
from bench.plan.runs import OTHER_CODE, find_run, is_label, stored_weights
from bench.store.cache import Store
from bench.store.history import noted
from bench.studies.planning import Planner, Studies
from bench.studies.study import frontier_study
from defenses.defense import Defense
from reports.formats.flat_rows import result_rows, to_frame

if TYPE_CHECKING:
    import pandas

DefenseLike = str | Defense | type[Defense]
AttackLike = str | Attack | type[Attack]
ModelLike = str | Path | nn.Module
ArchLike = str | Callable[[tuple[int, int, int], int], nn.Module]
DataLike = str | Path | tuple[Any, Any] | Dataset[Any] | DataLoader[Any]


@noted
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
    monitor: bool = False,
    rule: Literal["softmax", "logits", "vote"] = "softmax",
    attack: AttackLike | Sequence[AttackLike] | None = None,
    eps: float | Sequence[float] | None = None,
    norm: Literal["linf", "l2", "l1", "l0"] = "linf",
    images: int | None = None,
    split: Literal["test", "val"] = "test",
    image_size: int | tuple[int, int] | None = None,
    resize: int | None = None,
    name: str | None = None,
    save_adversarial: bool = False,
    data_dir: str | Path | None = None,
    device: str | None = None,
    workers: int | None = None,
    out: str | Path = "runs",
    quiet: bool = False,
    force: bool = False,
) -> "pandas.DataFrame":
    """Train and attack ensembles, as `bench run` does, and return a row for each result.

    Work that the store already holds is not done again. Bad input raises `InputError` before
    any work; work that failed raises `BenchError` after all other results are stored.

    Args:
        defense: Names, `file.py:Class`, classes or instances; vanilla and fdt-hybrid by default.
        dataset: A dataset's name, a folder of images, an `.npz` file or a CSV file.
        arch: A name, `file.py:factory`, a pretrained `timm:NAME` or `hf:NAME`, or a function of
            an image's shape and the class count.
        members: The ensemble's size.
        seeds: An ensemble is trained for each.
        preset: `smoke`, `quick` or `paper`; by default `paper` on a GPU and `quick` on a CPU.
        epochs: In place of the preset's.
        settings: What `--set` takes, as in `{"pgd.steps": 100}`.
        init: Weight files to start from.
        monitor: Whether to measure clean and robust accuracy on held-out images after each epoch.
        rule: How the members' logits become the ensemble's answer.
        attack: Attacks or suites, as names, `file.py:Class`, classes or instances.
        eps: The budgets, for pixels in [0, 1]; by default the dataset's.
        norm: The budgets' norm.
        images: How many images to attack; by default the preset's number.
        split: `val` attacks held-out training images, for tuning.
        image_size: Stretch your own images to this side, or height and width.
        resize: Scale their shorter side to this instead, and crop `image_size` from the centre.
        name: What tables call the ensemble.
        save_adversarial: Whether to write the attacks' images to `<out>/adversarial`.
        data_dir: Where datasets lie; by default `BENCH_DATA_DIR`, or else the user's cache.
        device: `cpu`, `cuda`, or several, as in `cuda:0,cuda:1`.
        workers: How many processes work at once; by default one for each device.
        out: The store's folder.
        quiet: Whether to print no progress.
        force: Whether to discard what the store has of this work, training included, and redo it.
    """
    return _rows(TrainRequest, locals())


@noted
def evaluate(
    model: ModelLike | Sequence[ModelLike],
    *,
    dataset: DataLike,
    class_map: str | Path | Mapping[Any, int | str] | Sequence[str] | None = None,
    arch: ArchLike | None = None,
    defense: DefenseLike | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    relu_slope: float = 0.0,
    model_dir: str | Path = "models",
    straight_through: str | Sequence[str] | None = None,
    logits: int | str | None = None,
    allow_code: bool = False,
    preset: str | None = None,
    settings: Mapping[str, object] | None = None,
    rule: Literal["softmax", "logits", "vote"] | None = None,
    attack: AttackLike | Sequence[AttackLike] | None = None,
    eps: float | Sequence[float] | None = None,
    norm: Literal["linf", "l2", "l1", "l0"] = "linf",
    images: int | None = None,
    split: Literal["test", "val"] = "test",
    image_size: int | tuple[int, int] | None = None,
    resize: int | None = None,
    name: str | None = None,
    save_adversarial: bool = False,
    data_dir: str | Path | None = None,
    device: str | None = None,
    workers: int | None = None,
    out: str | Path = "runs",
    quiet: bool = False,
    force: bool = False,
) -> "pandas.DataFrame":
    """Attack a given model, as `bench eval` does, and return a row for each result.

    Args:
        model: A module or an `Ensemble`, which takes images in [0, 1] and is handed back with the
            values, mode, device and `requires_grad` that it came with. Or else a run's
            label or id, a file, `file.py:factory`, `timm:NAME`, `hf:NAME` or `robustbench:NAME`.
            Several are the members of one ensemble.
        dataset: As for `run`, but it needs no training split. Or else `(images, labels)`, or a
            torch `Dataset` of `(image, label)`, with pixels as bytes or in [0, 1].
        class_map: The model's output, or its name, for each class of the data; or the names of
            all outputs in order; or a file of either. By default classes are matched by name.
        arch: The architecture of a weight file, if it cannot be recognised, or of a stored run
            that was trained with a plug-in.
        defense: The plug-in that trained a stored run, if it has a preprocessor or a combiner.
        mean: The normalisation's mean for each channel, if the model lacks it.
        std: Its standard deviation.
        relu_slope: For weights that were trained with leaky ReLUs.
        model_dir: RobustBench's folder.
        straight_through: Steps with no useful gradient, which attacks treat as the identity:
            each a submodule's path or class, or the path of a method.
        logits: The position or key of the scores, if the model has several outputs.
        allow_code: Whether to load TorchScript, `torch.export` and whole pickles, which can run
            any code, and a hub model's own Python files.
        rule: How the members' logits are combined; by default as the model says, or `softmax`.
        attack: As for `run`; by default `triage`, the adaptive suite.

    The other arguments are those of `run`.
    """
    return _rows(EvalRequest, locals())


@noted
def frontier(
    defense: DefenseLike | Sequence[DefenseLike],
    *,
    tries: int | None = None,
    min_clean: float | None = None,
    **options: Any,
) -> "pandas.DataFrame":
    """Vary each defense's strength, as `bench frontier` does, and return a row for each result.

    `report` then draws the frontier, and compares the defenses at equal clean accuracy.

    Args:
        defense: As for `run`. Each names its setting and the values in `Defense.tradeoff`.
        tries: How many of those values each gets; by default as many as all of them have.
        min_clean: A clean accuracy in percent. The tries then run on the validation split, and
            each defense's most robust one that reaches it is measured on the test split.
        **options: The other arguments of `run`.
    """
    return _rows(
        TrainRequest, _of_run(options) | {"defense": defense}, frontier_study(tries, min_clean)
    )


@noted
def run_study(study: str | Path, **options: Any) -> "pandas.DataFrame":
    """Run a study, as `bench run` or `bench reproduce` does, and return a row for each result.

    Args:
        study: A `.toml` file, or the name of one of the paper's, such as `table2`.
        **options: Those arguments of `run` that scale or place a study, such as `dataset`,
            `preset`, `seeds`, `settings` and `out`.
    """
    is_file = isinstance(study, Path) or study.lower().endswith(".toml")
    return _rows(TrainRequest, _of_run(options), [Path(study).expanduser() if is_file else study])


def load_ensemble(
    run: str,
    *,
    out: str | Path = "runs",
    arch: ArchLike | None = None,
    defense: DefenseLike | None = None,
) -> Ensemble:
    """A trained ensemble, in eval mode on the CPU. It takes images in [0, 1].

    Args:
        run: Its label, its id, or the id of one of its results.
        out: The store's folder.
        arch: Its architecture, if that is a plug-in: a record never says which file to run.
        defense: Likewise the plug-in that trained it, if that has a preprocessor or a combiner.
    """
    store = Store(Path(out).expanduser())
    if Path(run).is_file() and not is_label(run, store):
        raise InputError(f"'{run}' is a file, and not a stored run. `bench.evaluate` takes files.")
    model = find_run(run, store)
    weights = stored_weights(model, store, arch, defense)
    if weights.other_code:
        warnings.warn(OTHER_CODE.message, stacklevel=2)
    return Ensemble(weights.members(store), weights.combiner(store) or model.rule).eval()


def _of_run(options: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse any option that `run` does not take."""
    known = inspect.signature(run).parameters
    return {names.match(name, known, "argument"): value for name, value in options.items()}


def _fields(kind: type[Options], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Pick a class's options from the arguments, which are named after a field or its flag."""
    return {
        field: arguments[name]
        for field, option in options_of(kind).items()
        if (name := field if field in arguments else option.flag.lstrip("-").lower()) in arguments
    }


def _rows(
    kind: type[TrainRequest | EvalRequest], arguments: Mapping[str, Any], studies: Studies = ()
) -> "pandas.DataFrame":
    request = kind.of(**_fields(kind, arguments))
    placement = Placement.of(**_fields(Placement, arguments))
    pipeline = Pipeline(placement, Console(stderr=True, quiet=arguments.get("quiet", False)))
    # The caller may have switched gradients off.
    with torch.inference_mode(False), restore_on_exit():
        if studies and isinstance(request, TrainRequest):
            outcome = Planner(pipeline, studies, request).execute()
        else:
            outcome = pipeline.execute(pipeline.plan(request))
    outcome.raise_failures()
    return to_frame(result_rows(outcome.records))
