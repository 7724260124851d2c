"""MORA: reweigh the members at every step, so that none hides behind the ensemble's softmax."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import MinLen

from attacks.citations import YU
from attacks.contract import Problem, Proposal
from attacks.losses import Runs, clean_standing
from attacks.search import GradientAttack, Search
from attacks.settings import Count, Share, changed, incomplete, lowered
from attacks.step import Cosine
from attacks.survivors import Survivors
from attacks.triage import Stages


@dataclass(frozen=True)
class _Reweighing(GradientAttack):
    citation = YU
    norms = ("linf", "l2", "l1")
    for_ensembles = True

    steps: Count = 100
    """Gradient steps in a run."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "steps", "draws")

    def _climb(self, survivors: Survivors, runs: Runs) -> None:
        problem, noisy = survivors.problem, survivors.problem.model.randomised
        search = Search(problem, runs.loss, Cosine(self.steps), self.steps + 1, keeps_last=noisy)
        survivors.attack(search, runs=len(runs))


@dataclass(frozen=True)
class MORA(_Reweighing):
    """An attack made for ensembles: it weighs the members by how much they still matter."""

    adaptive = True
    batch_independent = False

    betas: Annotated[tuple[Share, ...], MinLen(1)] = (0.5, 0.0, 0.25, 0.75, 1.0)
    """One run for each: the share of the reweighed members against the ensemble's output."""

    @property
    def shortened(self) -> bool:
        return super().shortened or incomplete(self, "betas")

    def run(self, problem: Problem) -> Proposal:
        stages = Stages(self.drawing(problem), effort=min(1, self.steps / MORA.steps))
        self._climb(stages, Runs(problem, self.betas))
        return stages.adapt()


@dataclass(frozen=True)
class MultiTargetMORA(_Reweighing):
    """MORA's targeted runs alone; the paper's multi-target form is their worst case with mora."""

    targets: Count = 9
    """One run towards each of this many wrong classes, the strongest first."""
    beta: Share = 0.5
    """The share of the reweighed members against the ensemble's output."""

    @property
    def shortened(self) -> bool:
        return super().shortened or lowered(self, "targets") or changed(self, "beta")

    def run(self, problem: Problem) -> Proposal:
        problem = self.drawing(problem)
        _, rivals = clean_standing(problem, self.targets)
        survivors = Survivors(problem)
        self._climb(survivors, Runs(problem, (self.beta,), rivals))
        return survivors.proposal()
