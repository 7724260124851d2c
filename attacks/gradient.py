"""FGSM and its iterated forms, all through ART."""

from dataclasses import dataclass

from attacks.citations import MADRY
from attacks.contract import Problem, Proposal
from attacks.search import GradientAttack
from attacks.settings import Count, NonNegative, Positive, changed, lowered

ART = "adversarial-robustness-toolbox"


@dataclass(frozen=True)
class _ThroughART(GradientAttack):
    libraries = (ART,)

    def _climb(
        self, problem: Problem, steps: int, step_size: float, restarts: int = 0, decay: float = 0.0
    ) -> Proposal:
        from attacks.art.stepped import SteppedPGD

        return SteppedPGD(self.drawing(problem), steps, step_size, restarts, decay).propose()


@dataclass(frozen=True)
class FGSM(_ThroughART):
    """One gradient step of the whole budget."""

    version = 1
    citation = """@inproceedings{goodfellow2015explaining,
  title = {Explaining and Harnessing Adversarial Examples},
  author = {Goodfellow, Ian J. and Shlens, Jonathon and Szegedy, Christian},
  booktitle = {International Conference on Learning Representations},
  year = {2015}
}"""

    def run(self, problem: Problem) -> Proposal:
        return self._climb(problem, steps=1, step_size=1.0)


@dataclass(frozen=True)
class _Iterated(_ThroughART):
    steps: Count = 50
    """Gradient steps in a run."""
    step_size: Positive = 0.2
    """The length of a step, as a fraction of ε."""

    @property
    def shortened(self) -> bool:
        too_coarse = self.step_size > _Iterated.step_size
        too_slow = self.steps * self.step_size < _Iterated.steps * _Iterated.step_size
        return super().shortened or lowered(self, "steps") or too_coarse or too_slow


@dataclass(frozen=True)
class BIM(_Iterated):
    """Small gradient steps from the clean image."""

    citation = """@inproceedings{kurakin2017adversarial,
  title = {Adversarial Examples in the Physical World},
  author = {Kurakin, Alexey and Goodfellow, Ian J. and Bengio, Samy},
  booktitle = {International Conference on Learning Representations, Workshop Track},
  year = {2017}
}"""

    def run(self, problem: Problem) -> Proposal:
        return self._climb(problem, self.steps, self.step_size)


@dataclass(frozen=True)
class MIM(_Iterated):
    """Small gradient steps with momentum, from the clean image."""

    citation = """@inproceedings{dong2018boosting,
  title = {Boosting Adversarial Attacks with Momentum},
  author = {Dong, Yinpeng and Liao, Fangzhou and Pang, Tianyu and Su, Hang and Zhu, Jun
            and Hu, Xiaolin and Li, Jianguo},
  booktitle = {IEEE Conference on Computer Vision and Pattern Recognition},
  year = {2018}
}"""

    decay: NonNegative = 1.0
    """The share of the momentum that a step keeps."""

    @property
    def shortened(self) -> bool:
        return super().shortened or changed(self, "decay")

    def run(self, problem: Problem) -> Proposal:
        return self._climb(problem, self.steps, self.step_size, decay=self.decay)


@dataclass(frozen=True)
class PGD(_Iterated):
    """Small gradient steps from random starts; an image must survive them all."""

    citation = MADRY

    restarts: Count = 5
    """Runs, each from a new random start."""

    @property
    def shortened(self) -> bool:
        return super().shortened or lowered(self, "restarts")

    def run(self, problem: Problem) -> Proposal:
        return self._climb(problem, self.steps, self.step_size, restarts=self.restarts)
