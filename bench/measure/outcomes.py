"""The units that score images: as they are, and as one attack proposes them."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from attacks.contract import Attack, Problem, Proposal
from attacks.settings import Norm
from attacks.target import Target
from attacks.threat import L2
from bench.config.settings import as_json
from bench.measure.chunked import ChunkedUnit, Columns, Work
from bench.measure.passes import count_passes
from bench.measure.scoring import attacked_form, check_proposal, isolated_copy, standing
from bench.measure.weights import TrainedWeights
from bench.plugins.methods import Method
from bench.plugins.registry import Origin
from bench.store.cache import Store
from bench.store.units import Unit
from reports.records import Settings, StoredFinding

SAMPLES_KEPT = 4
NO_GRADIENT = StoredFinding(
    code="no-gradient",
    message="The model has no gradient, so this attack had nothing to follow, and its accuracy "
    "says nothing about robustness.",
    advice="Use triage, which repairs the gradient or queries the outputs. If it finds neither, "
    "make the model return its scores, or try transfer.",
    invalidates=True,
)
# A nearest mistake lies on the boundary, where rounding or noise may undo it.
STRETCHES = (1.001, 1.01, 1.03, 1.1, 1.2, 1.5, 2.0)


@dataclass(frozen=True, eq=False)
class CleanUnit(ChunkedUnit):
    name: ClassVar[str] = "clean"

    @property
    def title(self) -> str:
        return f"score {self.spec.title} on {self.count} clean images"

    def begin(self, work: Work) -> Columns:
        everything = torch.ones(self.count, dtype=torch.bool)
        return work.scorer.blank(self.count) | {"eligible": everything}

    def do_chunk(self, work: Work, rows: Tensor, columns: Columns) -> None:
        for name, scored in work.scorer.score(*work.batch(rows)).items():
            columns[name][rows] = scored


@dataclass(frozen=True, eq=False)
class AttackUnit(ChunkedUnit):
    name: ClassVar[str] = "attack"

    clean: CleanUnit
    method: Method[Attack]
    eps: float | None
    norm: Norm
    held_out: tuple[TrainedWeights, ...] = ()
    after: tuple["AttackUnit", ...] = ()
    """In a cascade: only the images that survived these are attempted."""
    keep_images: bool = False
    """Keep every broken image, and not just a few samples."""

    @property
    def title(self) -> str:
        budget = "" if self.eps is None else f" at {self.eps:.4g}"
        survivors = " (survivors)" if self.after else ""
        return f"{self.method.name}{budget} on {self.spec.title}{survivors}"

    @property
    def plugins(self) -> Sequence[Origin]:
        return [*super().plugins, self.method.origin]

    @property
    def needs(self) -> Sequence[Unit]:
        sources = [unit for ensemble in self.held_out for unit in ensemble.units]
        return [self.clean, *sources, *self.after]

    @property
    def settings(self) -> Settings:
        """The attack's, and how its held-out networks were trained, which decides as much."""
        if not self.held_out:
            return self.method.settings
        setup = self.held_out[0].units[0].setup
        held_out: Settings = {"arch": setup.arch.origin.name, **as_json(setup.recipe)}
        return self.method.settings | {"held_out": held_out}

    @property
    def parameters(self) -> dict[str, Any]:
        threat = {"attack": self.method.identity, "eps": self.eps, "norm": self.norm}
        return threat | {"survivors": bool(self.after), "keep_images": self.keep_images}

    def passes(self) -> tuple[float, float]:
        sizes, eps = [len(ensemble.units) for ensemble in self.held_out], self.eps or math.inf
        run = self.method.build().run
        return count_passes(run, self.spec, eps, self.norm, sizes, survivors=bool(self.after))

    def images_at_once(self, work: Work, sample: Tensor) -> int:
        return self.method.build().batches * super().images_at_once(work, sample)

    def begin(self, work: Work) -> Columns:
        store, labels = work.context.store, work.images.labels
        if self.keep_images and self._keeping_samples().is_done(store):
            store.log(
                f"Repeating {self.title} for --save-adversarial: "
                "its first run kept only a few images."
            )
        _, clean = self.clean.read(store)
        eligible = standing(clean, labels)
        for earlier in self.after:
            eligible &= standing(earlier.read(store)[1], labels)
        work.notes.passes = 0
        if work.scorer.no_gradient and not self.method.build().black_box:
            work.notes.flags.append(NO_GRADIENT)
        return {name: clean[name].clone() for name in work.scorer.blank(0)} | {
            "eligible": eligible,
            "distance": torch.zeros(self.count),
            "late": torch.zeros(self.count, dtype=torch.bool),
        }

    def do_chunk(self, work: Work, rows: Tensor, columns: Columns) -> None:
        x, y = work.batch(rows)
        attack, target = self.method.build(), work.scorer.target
        passes_before = target.passes
        with nullcontext(target) if self.method.origin.builtin else isolated_copy(target) as model:
            problem = Problem(
                model=model,
                x=x.clone(),
                y=y.clone(),
                eps=math.inf if self.eps is None else self.eps,
                norm=self.norm,
                seeds=self.image_seeds(work, rows),
                held_out=[self._source(ensemble, work) for ensemble in self.held_out],
                batch_size=math.ceil(work.chunk_size / attack.batches),
            )
            answer = attack.run(problem)
        proposal = answer if isinstance(answer, Proposal) else Proposal(answer)
        proposed = check_proposal(proposal.images, x, problem)
        scored = work.scorer.score(proposed, y, problem.batch_size)
        nearest = proposed - x
        for stretch in STRETCHES if attack.minimal else ():
            undone = (scored["predicted"] == y.cpu()) & nearest.flatten(1).any(1).cpu()
            if len(again := undone.nonzero().flatten().to(x.device)):
                proposed[again] = (x + stretch * nearest)[again].clamp(0, 1)
                rescored = work.scorer.score(proposed[again], y[again], problem.batch_size)
                for name, column in rescored.items():
                    scored[name][undone] = column

        work.notes.add(proposal.findings)
        if work.notes.passes is not None:
            work.notes.passes += problem.model.passes - passes_before
        for name, column in scored.items():
            columns[name][rows] = column
        distances = (problem.threat if attack.minimal else L2).size(proposed - x).cpu()
        columns["distance"][rows] = distances
        for name, credited in proposal.repairs.items():
            column = columns.setdefault(f"repair.{name}", torch.zeros(self.count, dtype=torch.bool))
            column[rows] = credited.cpu()
        if proposal.late is not None:
            columns["late"][rows] = proposal.late.cpu()
        broken = (scored["predicted"] != y.cpu()).nonzero().flatten()
        if not self.keep_images:
            broken = broken[: SAMPLES_KEPT - len(_kept(columns))]
        if len(broken):
            # A piece for each chunk, since adding to one tensor would copy all of it every time.
            columns[f"kept_rows.{int(rows[0])}"] = rows[broken]
            columns[f"kept_images.{int(rows[0])}"] = proposed.cpu()[broken]

    def kept_images(self, store: Store) -> dict[int, Tensor]:
        """The broken images that it kept, by row."""
        return _kept(self.read(store)[1])

    def _keeping_samples(self) -> "AttackUnit":
        after = tuple(unit._keeping_samples() for unit in self.after)
        return replace(self, after=after, keep_images=False)

    def _source(self, ensemble: TrainedWeights, work: Work) -> Target:
        members = ensemble.members(work.context.store)
        return attacked_form(members, "softmax", self.spec.classes).to(work.context.device)


def repair_columns(columns: Columns) -> Columns:
    """Return a mask for each gradient repair that was tried: the images that it broke."""
    prefix = "repair."
    return {k.removeprefix(prefix): v for k, v in columns.items() if k.startswith(prefix)}


def _kept(columns: Columns) -> dict[int, Tensor]:
    return {
        row: image
        for name, rows in columns.items()
        if name.startswith("kept_rows")
        for row, image in zip(rows.tolist(), columns[name.replace("rows", "images")], strict=True)
    }
