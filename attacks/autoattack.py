"""AutoAttack's standard suite, run by `pyautoattack`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import MinLen

from attacks.contract import Attack, Finding, Problem, Proposal
from attacks.findings import masking
from attacks.settings import Count, incomplete, lowered
from attacks.survivors import Survivors

Stage = Literal["apgd-ce", "apgd-t", "fab-t", "square"]

_FEWEST_CLASSES_FOR_APGD_T = 4  # its loss divides by the gap to the third and fourth logits
# The library warns at 0.2%, which in a chunk is one image: Square's luck on any honest model.
_SQUARE_MIN_SHARE = 0.05
_SQUARE_MIN_IMAGES = 3


@dataclass(frozen=True)
class _FromTheLibrary(Attack):
    citation = """@inproceedings{croce2020reliable,
  title = {Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
           Parameter-free Attacks},
  author = {Croce, Francesco and Hein, Matthias},
  booktitle = {International Conference on Machine Learning},
  year = {2020}
}"""
    libraries = ("pyautoattack",)
    norms = ("linf", "l2", "l1")
    expensive = True

    def _run(self, problem: Problem, stages: Sequence[Stage], **effort: int) -> Proposal:
        from attacks.autoattack_stage import run_stage

        survivors, findings = Survivors(problem), list[Finding]()
        for stage in stages:
            if not len(rows := survivors.standing()):
                break
            images, noticed = run_stage(stage, survivors, rows, **effort)
            survivors.offer(rows, images)
            findings += noticed
            # Shortened gradient stages leave easy images, so Square's gains would prove nothing.
            if stage == "square" == stages[-1] != stages[0] and not self.shortened:
                findings += _square_gains(int(survivors.broken[rows].sum()), len(problem.x))
        found = (*dict.fromkeys(findings), *survivors.proposal().findings)
        return Proposal(survivors.images, findings=found)


@dataclass(frozen=True)
class APGD(_FromTheLibrary):
    """AutoAttack's first two stages: APGD on the cross-entropy, and then towards each class."""

    steps: Count = 100
    """Iterations in each run."""
    targets: Count = 9
    """Wrong classes that the targeted runs try."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "steps", "targets")

    def name_suffix(self, classes: int) -> str:
        return "-reduced" * (classes < _FEWEST_CLASSES_FOR_APGD_T) + super().name_suffix(classes)

    def run(self, problem: Problem) -> Proposal:
        stages = _possible(("apgd-ce", "apgd-t"), problem.model.classes)
        return self._run(problem, stages, steps=self.steps, targets=self.targets)


@dataclass(frozen=True)
class Square(_FromTheLibrary):
    """AutoAttack's last stage: a random search over square patches, which needs only outputs."""

    black_box = True

    queries: Count = 5000
    """Queries for each image."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "queries")

    def run(self, problem: Problem) -> Proposal:
        return self._run(problem, ["square"], queries=self.queries)


@dataclass(frozen=True)
class AutoAttack(_FromTheLibrary):
    """Two forms of APGD, FAB and Square, each on the survivors of the last."""

    thorough = True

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
        reduced = "-reduced" if _possible(self.stages, classes) != self.stages else ""
        return reduced + super().name_suffix(classes)

    def run(self, problem: Problem) -> Proposal:
        stages = _possible(self.stages, problem.model.classes)
        return self._run(
            problem, stages, steps=self.steps, targets=self.targets, queries=self.queries
        )


def _possible(stages: tuple[Stage, ...], classes: int) -> tuple[Stage, ...]:
    if classes >= _FEWEST_CLASSES_FOR_APGD_T:
        return stages
    return tuple(stage for stage in stages if stage != "apgd-t") or ("apgd-ce",)


def _square_gains(broken: int, attacked: int) -> list[Finding]:
    if broken < max(_SQUARE_MIN_IMAGES, _SQUARE_MIN_SHARE * attacked):
        return []
    return [
        masking(
            "square-beats-gradients",
            "AutoAttack's Square, which uses no gradients, broke images that its three gradient "
            "attacks could not, so the gradients mislead and the accuracy is probably too high.",
        )
    ]
