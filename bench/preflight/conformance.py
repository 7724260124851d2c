"""Whether a defense keeps the promises that the harness relies on, tried on digits."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.nn import functional as F

from attacks.target import Target
from bench.config.presets import find_preset
from bench.config.request import TrainRequest
from bench.devices.choice import CPU
from bench.errors import BenchError, InputError
from bench.measure.chunked import SAMPLE_IMAGES
from bench.measure.outcomes import CleanUnit
from bench.plan.trained import plan_training
from bench.plugins.spelling import IGNORED_NAME
from bench.store.cache import Store
from bench.store.units import Context, Unit, in_order
from bench.train.loop import Trainer
from bench.train.train_unit import TrainingFault, TrainUnit

LEARNT_ACCURACY = 0.3
SCORED_IMAGES = 200
FINITE = "no error, and no NaN or infinity in the loss or the weights"
DECIDES = "the trained ensemble loads, and decides"
TRIAL = {"train.epochs": 3, "train.images": 256, "train.crop_padding": 0}


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


class _Interrupted(Exception):
    pass


def check_defense(reference: str, members: int, settings: Mapping[str, object]) -> Iterator[Check]:
    """Yield the checks, leaving out any that an earlier failure would fail too."""
    request = TrainRequest.of(
        defenses=reference, members=members, attacks="clean", settings={**TRIAL, **settings}
    )
    try:
        spec = plan_training(request, find_preset("smoke"), need_data=True)[0].spec
    except InputError:
        raise
    except Exception as error:
        yield _failed("runs", error)
        return
    clean = CleanUnit(spec, SCORED_IMAGES)
    unit = next(unit for unit in spec.weights.needs if isinstance(unit, TrainUnit))
    ignored = " ".join(flag.message for flag in spec.flags if flag.code == IGNORED_NAME)
    yield Check("names its hooks", not ignored, ignored or "no name looks like a misspelt hook")
    with TemporaryDirectory() as folder:
        store = Store(Path(folder))
        yield (runs := _check("runs", lambda: _complete(spec.weights.needs, store, FINITE)))
        if not runs.passed:
            return
        first = unit.header(store)
        digest = first.digest if first else ""
        yield (predicts := _check("predicts", lambda: _complete([clean], store, DECIDES)))
        if predicts.passed:
            yield _check("trains", lambda: _learnt(clean, store))
            yield _check("can be attacked", lambda: _gradient(clean, store))
        yield (repeats := _check("repeats by seed", lambda: _repeat(unit, store, digest)))
        if repeats.passed:
            yield _check("resumes", lambda: _resume(unit, store, digest))
        yield _check("stays on the device", lambda: step_on_meta(unit, store))


def _check(name: str, attempt: Callable[[], str]) -> Check:
    try:
        return Check(name, True, attempt())
    except Exception as error:
        return _failed(name, error)


def _failed(name: str, error: Exception) -> Check:
    if isinstance(error, BenchError):
        return Check(error.promise if isinstance(error, TrainingFault) else name, False, str(error))
    return Check(name, False, f"{type(error).__name__}: {error}{_place(error)}")


def _place(error: Exception) -> str:
    """Name the traceback's last line outside torch and the harness, likely the author's."""
    libraries = (Path(torch.__file__).parent, Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(Path(frame.filename).is_relative_to(folder) for folder in libraries)
    ]
    if not frames:
        return ""
    return f" (in {frames[-1].name}, at {Path(frames[-1].filename).name}:{frames[-1].lineno})"


def _complete(units: Sequence[Unit], store: Store, detail: str) -> str:
    for unit in in_order(units):
        unit.complete(Context(store, CPU))
    return detail


def _learnt(clean: CleanUnit, store: Store) -> str:
    right = clean.read(store)[1]["predicted"] == clean.images().labels
    detail = f"{right.float().mean():.0%} of the digits are right after a few steps"
    if right.float().mean() < LEARNT_ACCURACY:
        raise BenchError(f"only {detail}; is the loss minimised, and made of the members' outputs?")
    return detail


def _gradient(clean: CleanUnit, store: Store) -> str:
    spec, (x, y) = clean.spec, clean.images().batch(torch.arange(SAMPLE_IMAGES), CPU)
    rule = spec.weights.combiner(store) or spec.rule
    loss = F.cross_entropy(
        Target(spec.weights.members(store), rule, spec.classes)(x.requires_grad_()), y
    )
    gradient = torch.autograd.grad(loss, x, allow_unused=True)[0] if loss.requires_grad else None
    if gradient is None or not gradient.nan_to_num().any():
        raise BenchError(
            "no gradient reaches the image, so it would only seem robust. Give the preprocessor "
            "or the combiner a differentiable `stand_in`"
        )
    return "a gradient reaches the image"


def _repeat(unit: TrainUnit, store: Store, digest: str) -> str:
    unit.path(store).unlink()
    advice = "Draw random numbers from torch's global generator or from `epoch.data.rng`"
    return _same_weights(unit, store, digest, f"{advice}, and keep no state on the class")


def _resume(unit: TrainUnit, store: Store, digest: str) -> str:
    def advance(share: float) -> None:
        if share >= 0.5:
            raise _Interrupted

    unit.path(store).unlink()
    with suppress(_Interrupted):
        unit.complete(Context(store, CPU, advance))
    advice = "Keep all that lasts from step to step in the parameters and buffers of `make_extras`"
    return _same_weights(unit, store, digest, advice)


def _same_weights(unit: TrainUnit, store: Store, digest: str, advice: str) -> str:
    unit.complete(Context(store, CPU))
    if (header := unit.header(store)) is None or header.digest != digest:
        raise BenchError(f"the weights differ from the first run's. {advice}")
    return "the same weights, bit for bit"


def step_on_meta(unit: TrainUnit, store: Store) -> str:
    """Take a step on the `meta` device, which refuses a stray CPU tensor and any host sync."""
    trainer = Trainer(unit.trainer_config(), unit.fresh_members(), torch.device("meta"))
    needed = (unit.precomputed or {}).get(0)
    next(trainer.steps(0, needed.tensor(store) if needed else None))
    return "a step has no stray CPU tensor and no wait for the host"
