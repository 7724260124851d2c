"""Carlini and Wagner's L2 attack with a fixed constant."""

from dataclasses import dataclass

from torch import Tensor

from attacks.combiners import Combiner
from attacks.contract import Problem, Proposal
from attacks.margins import margin
from attacks.search import GradientAttack, Search, Trials
from attacks.settings import Count, NonNegative, Positive, changed, lowered
from attacks.step import Adam, Memory, Position
from attacks.survivors import Survivors
from attacks.target import Answer
from attacks.threat import IMAGE_AXES

_SHRINK = 1 - 1e-6  # keeps the inverse tanh of a black or white pixel finite


@dataclass(frozen=True)
class CarliniWagner(GradientAttack):
    """Adam on distortion plus margin. It has no ε, so read its accuracy beside its distortion."""

    citation = """@inproceedings{carlini2017towards,
  title = {Towards Evaluating the Robustness of Neural Networks},
  author = {Carlini, Nicholas and Wagner, David},
  booktitle = {IEEE Symposium on Security and Privacy},
  year = {2017}
}"""
    norms = ("l2",)
    bounded = False

    steps: Count = 100
    """Adam steps."""
    constant: Positive = 0.1
    """The weight of the margin against the squared distortion (the FDT paper's λ)."""
    confidence: NonNegative = 0.1
    """How far past the boundary the margin keeps pushing."""
    learning_rate: Positive = 0.01
    """Adam's learning rate."""

    @property
    def shortened(self) -> bool:
        fewer = lowered(self, "steps", "constant", "confidence", "draws")
        return fewer or changed(self, "learning_rate")

    def run(self, problem: Problem) -> Proposal:
        def loss(logits: Tensor, rule: Combiner, trials: Trials) -> tuple[Tensor, Tensor]:
            distortion = (trials.current - trials.x).square().sum(IMAGE_AXES)
            lead = margin(rule.deciding_scores(logits), trials.y)
            return -distortion - self.constant * (lead + self.confidence).clamp(min=0), distortion

        survivors, schedule = Survivors(problem), _TanhAdam(self.learning_rate)
        noisy = problem.model.randomised
        survivors.attack(
            _LeastDistorted(self.drawing(problem), loss, schedule, self.steps + 1, noisy), "clean"
        )
        return survivors.proposal()


class _TanhAdam(Adam):
    """Adam on free variables, whose tanh is the image."""

    def begin(self, images: Tensor) -> Memory:
        return *super().begin(images), ((2 * images - 1) * _SHRINK).atanh()

    def move(self, at: Position, gradient: Tensor) -> tuple[Tensor, Memory]:
        free = at.memory[2]
        change, memory = self.change(at, gradient * (1 - free.tanh().square()) / 2)
        return ((free + change).tanh() + 1) / 2, (*memory, free + change)


class _LeastDistorted(Search):
    """Keeps the mistake of least distortion or, where there is none, the last point."""

    def judge(self, trials: Trials, answer: Answer, score: Tensor) -> tuple[Tensor, Tensor]:
        beyond_any_distortion = trials.x[0].numel() + trials.left
        return score.where(answer.right(trials.y) == 0, beyond_any_distortion), trials.eps
