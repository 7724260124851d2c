"""SPSA against the ensemble itself, and against a surrogate as in the FDT paper."""

from dataclasses import dataclass, replace
from typing import Annotated

from annotated_types import Gt, MultipleOf

from attacks.contract import Attack, Problem, Proposal
from attacks.gradient import ART
from attacks.settings import Count, Positive, changed, lowered


@dataclass(frozen=True)
class SPSA(Attack):
    """Estimates gradients from the ensemble's outputs, so masking them does not stop it."""

    citation = """@inproceedings{uesato2018adversarial,
  title = {Adversarial Risk and the Dangers of Evaluating Against Weak Attacks},
  author = {Uesato, Jonathan and O'Donoghue, Brendan and Kohli, Pushmeet
            and van den Oord, A{\\"a}ron},
  booktitle = {International Conference on Machine Learning},
  year = {2018}
}"""
    version = 2
    libraries = (ART,)
    black_box = True
    expensive = True
    batch_independent = True

    steps: Count = 100
    """Adam steps, at most."""
    samples: Annotated[int, Gt(0), MultipleOf(2)] = 128
    """Queries for each gradient estimate, in opposite pairs."""
    delta: Positive = 0.01
    """How far a query moves each pixel."""
    learning_rate: Positive = 0.01
    """Adam's learning rate."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "steps", "samples") or changed(self, "delta", "learning_rate")

    def run(self, problem: Problem) -> Proposal:
        return self._query(problem, stop_early=not problem.model.randomised)

    def _query(self, problem: Problem, *, stop_early: bool) -> Proposal:
        from attacks.art.stepped import SteppedSPSA

        settings = self.steps, self.samples, self.delta, self.learning_rate
        return SteppedSPSA(problem, *settings, stop_early).propose()


@dataclass(frozen=True)
class SurrogateSPSA(SPSA):
    """SPSA on one held-out network, transferred: the FDT paper's form, and the weaker one."""

    def held_out(self) -> tuple[int, ...]:
        return (1,)

    def run(self, problem: Problem) -> Proposal:
        # An image that has only just crossed the surrogate's boundary seldom transfers.
        return self._query(replace(problem, model=problem.held_out[0]), stop_early=False)
