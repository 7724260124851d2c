"""Deciding whether a plug-in's stored work still holds.

A revision of a plug-in is its snapshot, with evidence: what it read while it worked, and the
tensors of a short trial. Every key of its work contains the revision. If any of the evidence no
longer holds, the plug-in gets another revision, so its work is redone and nothing is deleted.
"""

import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import torch
from torch import Tensor

from bench.devices.choice import CPU
from bench.devices.seeding import seeded
from bench.errors import BenchError, changed_under_way
from bench.plugins.reads import ABSENT, ON_DISK, Read, Recorder, earlier_reads
from bench.plugins.registry import Observations, Origin
from bench.plugins.snapshot import Snapshot
from reports.records.layout import Layout
from reports.records.sealed import DamagedFileError, digest, read_sealed, write_sealed

Trial = Callable[[torch.device], Iterable[Tensor]]
Sketch = list[list[float]]

TOLERANCE = 1e-4
"""A share of a tensor's norm. Other processors and thread counts round differently by less."""
PROJECTIONS = 4
PROJECT = "<project>"


def revise(
    origin: Origin,
    trials: Mapping[str, Trial],
    store: Path,
    preferred: Callable[[Origin], bool] = lambda origin: False,
) -> Origin:
    """Run the trials, and return the origin under the revision whose stored work still holds.

    `trials` are by a hash of all that they are run on, other than the plug-in. A stored revision
    that is `preferred`, as the one that trained some weights, comes first.
    """
    if (snapshot := origin.snapshot) is None:
        return origin
    started = time.time()
    origin, seen = _tried(origin, snapshot, trials, store)
    # So that stores agree on the revision, it is named after what the trials read.
    values = (r for r in seen if r.kind in ("file", "variable") and r.state != ABSENT)
    early = sorted({(Path(read.name).name, read.state) for read in values})
    # A file that is newer than the trials is one that the plug-in writes for itself.
    inputs = {r for r in seen if r.kind == "file" and _changed_at(r.name) < started - 0.05}
    origin, reason = replace(origin, inputs=origin.inputs | inputs), ""
    for folder in _folder(origin, store).parent.glob("*"):
        if preferred(known := replace(origin, source=folder.name)) and not _objection(known, store):
            return known
    for number in count():
        origin = replace(origin, source=digest([snapshot.digest, early, number]))
        if not _folder(origin, store).is_dir() or not (reason := _objection(origin, store)):
            break
    return replace(origin, redone_because=reason)


def _tried(
    origin: Origin, snapshot: Snapshot, trials: Mapping[str, Trial], store: Path
) -> tuple[Origin, set[Read]]:
    recorder, sketches = Recorder(frozenset([origin.package])), {}
    unknown = [f"it holds a {name}, which cannot be compared" for name in snapshot.obstacles]
    for name, trial in trials.items():
        try:
            sketches[name] = recorder.run(partial(sketch, trial))
        except (Exception, SystemExit) as error:  # The work itself will report a real fault.
            unknown.append(f"a short trial of it raised {type(error).__name__}")
    named = [Read.now("file", name) for name in snapshot.files - recorder.written]
    reads = [*recorder.found, *named, *(Read("unknown", text, "") for text in unknown)]
    evidence = Observations(reads=_portable(reads, origin, store), trials=sketches)
    return replace(origin, evidence=evidence), recorder.found


def sketch(trial: Trial, device: torch.device = CPU) -> Sketch:
    """Reduce each tensor to its norm and a few random projections, which any change moves."""
    try:
        with seeded(0, device), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            return [_project(tensor) for tensor in trial(device)]
    except Exception:
        if device != CPU or not torch.cuda.is_available():
            raise
        # The CPU comes first, since every machine has one. Some code runs only on a GPU.
        return sketch(trial, torch.device("cuda", torch.cuda.current_device()))


def responses(function: Callable[[Tensor], Tensor], x: Tensor) -> Iterator[Tensor]:
    """Yield the function's outputs, and a gradient of them with respect to `x` if it has one."""
    with torch.no_grad():
        outputs = function(x.clone())
    yield outputs
    with suppress(RuntimeError):
        outputs = function((x := x.clone().requires_grad_()).clone())
        yield from torch.autograd.grad(outputs, x, torch.randn(outputs.shape).to(outputs))


def _project(tensor: Tensor) -> list[float]:
    values = tensor.detach().flatten().cpu().double().nan_to_num(3.0, 5.0, -5.0)
    weights = torch.rand(len(values), generator=torch.Generator().manual_seed(0))
    pieces = (values * (4 * weights - 2)).tensor_split(PROJECTIONS)
    return [float(values.norm()), *(float(piece.sum()) for piece in pieces)]


def agree(first: Sketch, second: Sketch, tolerance: float = TOLERANCE) -> bool:
    return len(first) == len(second) and all(
        abs(a - b) <= tolerance * one[0] + 1e-9
        for one, other in zip(first, second, strict=True)
        for a, b in zip(one, other, strict=True)
    )


def _objection(origin: Origin, store: Path) -> str:
    """Say why the work of this revision cannot be reused; the text is empty if it can."""
    try:
        stored, reads = _stored(origin, store), _stored_reads(origin, store)
    except DamagedFileError as error:
        return str(error)
    for read in [*reads, *(read for read in origin.evidence.reads if read.kind == "unknown")]:
        if not read.holds():
            return read.name if read.kind == "unknown" else f"the {read.kind} {read.name} changed"
    now = origin.evidence.trials
    same = (agree(e.trials[n], now[n]) for e in stored for n in e.trials.keys() & now.keys())
    return "" if all(same) else "a short trial of it gave other values than before"


def observe(
    work: Callable[[Callable[[], None]], None], plugins: Sequence[Origin], store: Path
) -> None:
    """Do work that runs the plug-ins. It must call its argument before it saves anything."""
    foreign = {origin: origin.snapshot for origin in plugins if origin.snapshot}
    recorder = Recorder(frozenset(origin.package for origin in foreign))
    saved: set[object] = set()
    reads = {origin: earlier_reads(snapshot.functions) for origin, snapshot in foreign.items()}

    def save_evidence() -> None:
        for read, callers in (new := recorder.reads - saved):
            # A read belongs to the plug-in whose function made it, or in doubt to all of them.
            owners = ([o for o, s in foreign.items() if each in s.functions] for each in callers)
            for origin in next(filter(None, owners), foreign):
                reads[origin].add(read)
        for origin, own in reads.items():
            planned = {(r.kind, r.name) for r in origin.inputs if r.kind == "file"}
            for read in own - origin.inputs:
                if (read.kind, read.name) in planned:
                    raise changed_under_way(read.name)
            for evidence in (origin.evidence, Observations(reads=_portable(own, origin, store))):
                path = _folder(origin, store) / f"{digest(evidence.model_dump())}.json"
                if not path.exists():
                    write_sealed(path, evidence)
            own.clear()
        saved.update(new)

    return recorder.run(lambda: work(save_evidence)) if foreign else work(lambda: None)


def refuse_other_inputs(plugins: Sequence[Origin], store: Path) -> None:
    """Refuse work that another command did meanwhile, if its plug-ins read other values."""
    for origin in plugins:
        reads = _stored_reads(origin, store) if origin.snapshot else []
        if other := [read.name for read in reads if read.kind != "unknown" and not read.holds()]:
            raise BenchError(
                f"another command ran {origin.name} meanwhile, with another {other[0]}"
            )


def _folder(origin: Origin, store: Path) -> Path:
    snapshot = origin.snapshot.digest if origin.snapshot else ""
    return Layout(store).observed / snapshot / str(origin.source)


def _stored(origin: Origin, store: Path) -> list[Observations]:
    return [read_sealed(path, Observations) for path in _folder(origin, store).glob("[!.]*.json")]


def _stored_reads(origin: Origin, store: Path) -> list[Read]:
    root = _project_folder(origin, store)
    reads = {read for evidence in _stored(origin, store) for read in evidence.reads}
    return sorted(read._replace(name=read.name.replace(PROJECT, root)) for read in reads)


def _project_folder(origin: Origin, store: Path) -> str:
    """Return the folder that holds both the plug-in and the store."""
    folder = origin.snapshot.folder if origin.snapshot else Path.cwd()
    same_drive = folder.anchor == store.resolve().anchor
    return os.path.commonpath([folder, store.resolve().parent]) if same_drive else str(folder)


def _portable(reads: Iterable[Read], origin: Origin, store: Path) -> list[Read]:
    """Make paths relative, so that a copy of the project checks its own files."""
    root = Path(_project_folder(origin, store))
    return sorted(
        read._replace(name=f"{PROJECT}/{Path(read.name).relative_to(root).as_posix()}")
        if read.kind in ON_DISK and Path(read.name).is_relative_to(root)
        else read
        for read in reads
    )


def _changed_at(name: str) -> float:
    return Path(name).stat().st_ctime if Path(name).exists() else float("inf")
