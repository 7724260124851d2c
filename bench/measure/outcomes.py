"""The units that score images: as they are, and as one attack proposes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.contract import Attack, Norm, Problem, Proposal
from attacks.target import Target
from bench.config.settings import as_json
from bench.measure.chunked import ChunkedUnit, Columns, Work
from bench.measure.scoring import attacked_form, check_proposal
from bench.measure.weights import TrainedWeights
from bench.plugins.methods import Method
from bench.store.cache import Store
from bench.store.units import Unit
from reports.records import Settings

SAMPLES_KEPT = 4


@dataclass(frozen=True, eq=False)
class CleanUnit(ChunkedUnit):
    @property
    def title(self) -> str:
        return f"score {self.spec.title} on {self.count} clean images"

    def begin(self, work: Work) -> Columns:
        return {
            "eligible": torch.ones(self.count, dtype=torch.bool),
            "predicted": torch.zeros(self.count, dtype=torch.int64),
            "member_hits": torch.zeros(self.count, self.spec.members, dtype=torch.bool),
        }

    def do_chunk(self, work: Work, rows: Tensor, columns: Columns) -> None:
        verdict = work.scorer.score(*work.batch(rows))
        columns["predicted"][rows] = verdict.predicted
        columns["member_hits"][rows] = verdict.member_hits


@dataclass(frozen=True, eq=False)
class AttackUnit(ChunkedUnit):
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

    def identity(self) -> object:
        threat = [self.method.identity, self.eps, self.norm]
        return [super().identity(), threat, [unit.key for unit in self.needs], self.keep_images]

    def begin(self, work: Work) -> Columns:
        store, labels = work.context.store, work.images.labels
        _, clean = self.clean.read(store)
        eligible = clean["predicted"] == labels
        for earlier in self.after:
            eligible &= earlier.read(store)[1]["predicted"][: self.count] == labels
        return {
            "eligible": eligible,
            "predicted": clean["predicted"].clone(),
            "member_hits": clean["member_hits"].clone(),
            "distance": torch.zeros(self.count),
            "late": torch.zeros(self.count, dtype=torch.bool),
            "kept_rows": torch.zeros(0, dtype=torch.int64),
            "kept_images": torch.zeros(0, *self.spec.facts.shape),
        }

    def do_chunk(self, work: Work, rows: Tensor, columns: Columns) -> None:
        x, y = work.batch(rows)
        problem = Problem(
            model=work.scorer.target,
            x=x.clone(),
            y=y.clone(),
            eps=math.inf if self.eps is None else self.eps,
            norm=self.norm,
            seeds=self.image_seeds(work, rows),
            held_out=[self._source(ensemble, work) for ensemble in self.held_out],
        )
        answer = self.method.build().run(problem)
        proposal = answer if isinstance(answer, Proposal) else Proposal(answer)
        proposed = check_proposal(proposal.images, x, problem)
        verdict = work.scorer.score(proposed, y)

        work.notes.add(proposal.findings)
        columns["predicted"][rows] = verdict.predicted
        columns["member_hits"][rows] = verdict.member_hits
        columns["distance"][rows] = (proposed - x).flatten(1).norm(dim=1).cpu()
        if proposal.late is not None:
            columns["late"][rows] = proposal.late.cpu()
        broken, kept = verdict.predicted != y.cpu(), None if self.keep_images else SAMPLES_KEPT
        columns["kept_rows"] = torch.cat([columns["kept_rows"], rows[broken]])[:kept]
        columns["kept_images"] = torch.cat([columns["kept_images"], proposed.cpu()[broken]])[:kept]

    def kept_images(self, store: Store) -> dict[int, Tensor]:
        """The broken images that it kept, by row."""
        _, columns = self.read(store)
        return dict(zip(columns["kept_rows"].tolist(), columns["kept_images"], strict=True))

    def _source(self, ensemble: TrainedWeights, work: Work) -> Target:
        members = ensemble.members(work.context.store)
        return attacked_form(members, "softmax", self.spec.classes).to(work.context.device)
