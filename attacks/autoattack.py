"""AutoAttack's standard suite, run by `pyautoattack`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import MinLen

from attacks.contract import Attack, Finding, Problem, Proposal
from attacks.settings import Count, incomplete, lowered
from attacks.survivors import Survivors

Stage = Literal["apgd-ce", "apgd-t", "fab-t", "square"]

_FEWEST_CLASSES_FOR_APGD_T = 4  # its loss divides by the gap to the third and fourth logits
# The library warns at 0.2%, which in a chunk is one image: Square's luck on any honest model.
_SQUARE_MIN_SHARE = 0.05
_SQUARE_MIN_IMAGES = 3


@dataclass(frozen=True)
class AutoAttack(Attack):
    """Two forms of APGD, FAB and Square, each on the survivors of the last."""

    citation = """@inproceedings{croce2020reliable,
  title = {Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
           Parameter-free Attacks},
  author = {Croce, Francesco and Hein, Matthias},
  booktitle = {International Conference on Machine Learning},
  year = {2020}
}"""
    libraries = ("pyautoattack",)
    norms = ("linf", "l2")
    expensive = True

    stages: Annotated[tuple[Stage, ...], MinLen(1)] = ("apgd-ce", "apgd-t", "fab-t", "square")
    """The attacks to run, in order."""
    steps: Count = 100
    """Iterations in each run of APGD and FAB."""
    targets: Count = 9
    """Wrong classes that targeted APGD and FAB try."""
    queries: Count = 5000
    """Square's queries for each image."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "steps", "targets", "queries") or incomplete(self, "stages")

    def name_suffix(self, classes: int) -> str:
        reduced = "-reduced" if self._stages(classes) != self.stages else ""
        return reduced + super().name_suffix(classes)

    def run(self, problem: Problem) -> Proposal:
        from attacks.autoattack_stage import run_stage

        survivors = Survivors(problem)
        findings: list[Finding] = []
        stages = self._stages(problem.model.classes)
        for stage in stages:
            if not len(rows := survivors.standing()):
                break
            images, noticed = run_stage(
                stage, survivors, rows, steps=self.steps, targets=self.targets, queries=self.queries
            )
            survivors.offer(rows, images)
            findings += noticed
            # Shortened gradient stages leave easy images, so Square's gains would prove nothing.
            if stage == "square" == stages[-1] and not self.shortened:
                findings += _square_gains(int(survivors.broken[rows].sum()), len(problem.x))
        proposal = survivors.proposal()
        return Proposal(proposal.images, findings=(*dict.fromkeys(findings), *proposal.findings))

    def _stages(self, classes: int) -> tuple[Stage, ...]:
        if classes >= _FEWEST_CLASSES_FOR_APGD_T:
            return self.stages
        return tuple(stage for stage in self.stages if stage != "apgd-t") or ("apgd-ce",)


def _square_gains(broken: int, attacked: int) -> list[Finding]:
    if broken < max(_SQUARE_MIN_IMAGES, _SQUARE_MIN_SHARE * attacked):
        return []
    return [
        Finding(
            "square-beats-gradients",
            "AutoAttack's Square, which uses no gradients, broke images that its three gradient "
            "attacks could not, so the gradients mislead and the accuracy is probably too high.",
            "Run mora and spsa, raise autoattack.queries, and trust only the lowest accuracy.",
        )
    ]
