"""Whether a defense keeps the promises that the harness relies on, tried on digits."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from bench.config.presets import find_preset
from bench.config.request import TrainRequest
from bench.errors import BenchError
from bench.measure.outcomes import CleanUnit
from bench.plan.trained import plan_training
from bench.store.cache import Store
from bench.store.units import Context, in_order
from bench.train.loop import Trainer
from bench.train.train_unit import TrainUnit

CPU = torch.device("cpu")
LEARNT_ACCURACY = 0.3
SCORED_IMAGES = 200
TRIAL = {"train.epochs": 3, "train.images": 256, "train.crop_padding": 0}


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


class _Interrupted(Exception):
    pass


def check_defense(reference: str, members: int, settings: Mapping[str, object]) -> Iterator[Check]:
    request = TrainRequest.of(
        defenses=reference, members=members, attacks="clean", settings={**TRIAL, **settings}
    )
    spec = plan_training(request, find_preset("smoke"), need_data=True)[0].spec
    clean = CleanUnit(spec, SCORED_IMAGES)
    unit = next(unit for unit in spec.weights.needs if isinstance(unit, TrainUnit))
    with TemporaryDirectory() as folder:
        store = Store(Path(folder))
        finite = _check("stays finite", lambda: _train_all(clean, store))
        yield finite
        if not finite.passed:
            return
        first = unit.header(store)
        digest = first.digest if first else ""
        yield _check("trains", lambda: _learnt(clean, store))
        yield _check("repeats by seed", lambda: _same_again(unit, store, digest, stop_at=None))
        yield _check("resumes", lambda: _same_again(unit, store, digest, stop_at=0.5))
        yield _check("stays on the device", lambda: step_on_meta(unit, store))


def _check(name: str, attempt: Callable[[], str]) -> Check:
    try:
        return Check(name, True, attempt())
    except BenchError as error:
        return Check(name, False, str(error))
    except Exception as error:
        return Check(name, False, f"{type(error).__name__}: {error}{_place(error)}")


def _place(error: Exception) -> str:
    """The innermost line that is neither torch's nor the harness's: most likely the author's."""
    libraries = (Path(torch.__file__).parent, Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(Path(frame.filename).is_relative_to(folder) for folder in libraries)
    ]
    return f" (at {Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""


def _train_all(clean: CleanUnit, store: Store) -> str:
    for unit in in_order([clean]):
        unit.complete(Context(store, CPU))
    return "no NaN or infinity in the loss or the weights"


def _learnt(clean: CleanUnit, store: Store) -> str:
    right = clean.read(store)[1]["predicted"] == clean.images().labels
    detail = f"{right.float().mean():.0%} of the digits are right after a few steps"
    if right.float().mean() < LEARNT_ACCURACY:
        raise BenchError(f"only {detail}; is the loss minimised, and made of the members' outputs?")
    return detail


def _same_again(unit: TrainUnit, store: Store, digest: str, stop_at: float | None) -> str:
    def advance(share: float) -> None:
        if stop_at is not None and share >= stop_at:
            raise _Interrupted

    unit.path(store).unlink()
    try:
        unit.complete(Context(store, CPU, advance))
    except _Interrupted:
        unit.complete(Context(store, CPU))
    if (header := unit.header(store)) is None or header.digest != digest:
        raise BenchError(
            "the weights differ from the first run's. Keep no state between steps, and draw "
            "random numbers from torch's global generator or from `epoch.data.rng`"
        )
    return "the same weights, bit for bit"


def step_on_meta(unit: TrainUnit, store: Store) -> str:
    """The `meta` device has no values, so it refuses a stray CPU tensor and any host sync."""
    trainer = Trainer(unit.trainer_config(), unit.fresh_members(), torch.device("meta"))
    needed = (unit.precomputed or {}).get(0)
    next(trainer.steps(0, needed.tensor(store) if needed else None))
    return "a step has no stray CPU tensor and no wait for the host"
