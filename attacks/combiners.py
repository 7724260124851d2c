"""How the members' logits become the ensemble's answer."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, get_args

import torch
from torch import Tensor, nn

from attacks.settings import Rule


def log_mean_softmax(logits: Tensor) -> Tensor:
    # log(mean(softmax)) underflows to a NaN gradient on confident images.
    return logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))


def gap(scores: Tensor) -> Tensor:
    """The largest score minus the second, held constant, with the class axis kept."""
    top = scores.detach().topk(2, dim=-1).values
    return top[..., :1] - top[..., 1:]


def one_hot(classes: Tensor, scores: Tensor) -> Tensor:
    """Rows like those of `scores`. Torch's own checks its classes, and may wait to do so."""
    return (classes[..., None] == torch.arange(scores.shape[-1], device=scores.device)).to(scores)


class Combiner(nn.Module):
    """Turns the logits of M members, for N images and k classes, into N×k scores.

    Write `forward`, the real decision, by which every image is scored. If that has no useful
    gradient, write `stand_in` too, which attacks then follow. A learned combiner holds its
    parameters as any module does.
    """

    random: ClassVar[bool] = False
    """True if the same logits can give another decision. Images are then scored many times."""
    mora_gamma: ClassVar[float] = 0.2
    """The factor by which MORA softens each member's logits before it weighs the members."""
    mora_skips_fooled: ClassVar[bool] = True
    """Whether a member that is already wrong has little more to give an attack."""

    @property
    def name(self) -> str:
        """The name of a built-in rule, or else that of the class."""
        names = (name for name, kind in COMBINERS.items() if kind is type(self))
        return next(names, type(self).__name__)

    @property
    def has_stand_in(self) -> bool:
        """Whether attacks follow something other than the real decision."""
        return type(self).stand_in is not Combiner.stand_in

    def forward(self, logits: Tensor) -> Tensor:
        """From M×N×k `logits`, N×k scores whose largest entry is the real decision."""
        raise NotImplementedError(f"{self.name} must define forward(logits).")

    def member_chances(self) -> Tensor | None:
        """For a random combiner that answers with one member's logits, the chance of each.

        Images are then scored exactly, and not by many draws.
        """
        return None

    def stand_in(self, logits: Tensor) -> Tensor:
        """From M×N×k `logits`, differentiable N×k logits for attacks; by default the real ones."""
        scores: Tensor = self(logits)
        return scores

    def deciding_scores(self, logits: Tensor) -> Tensor:
        """Differentiable logits whose largest entry is the real decision, unlike a stand-in's.

        Attacks that compare values or test for success by themselves need these.
        """
        scores: Tensor = self(logits)
        if not self.has_stand_in:
            return scores
        return _with_tie_break(_votes(scores[None]), self.stand_in(logits).log_softmax(-1))


class MeanSoftmax(Combiner):
    """The log of the members' mean probabilities."""

    def forward(self, logits: Tensor) -> Tensor:
        return log_mean_softmax(logits)


class MeanLogits(Combiner):
    """The members' mean logits."""

    mora_gamma = 0.0
    mora_skips_fooled = False

    def forward(self, logits: Tensor) -> Tensor:
        return logits.mean(0)


class Vote(Combiner):
    """One vote for each member; the mean softmax settles a tie."""

    mora_gamma = 0.8

    def forward(self, logits: Tensor) -> Tensor:
        return _votes(logits) + logits.softmax(-1).mean(0) / 2

    def stand_in(self, logits: Tensor) -> Tensor:
        return log_mean_softmax(logits / gap(logits).clamp(min=torch.finfo().eps))

    def deciding_scores(self, logits: Tensor) -> Tensor:
        # The stand-in rescales each member's lead to one, which hides all progress.
        return _with_tie_break(_votes(logits), log_mean_softmax(logits))


COMBINERS: dict[str, type[Combiner]] = dict(
    zip(get_args(Rule), (MeanSoftmax, MeanLogits, Vote), strict=True)
)


def as_combiner(rule: str | Combiner) -> Combiner:
    """The combiner that `rule` is or names. Anything else is a ValueError."""
    if isinstance(rule, Combiner):
        return rule
    if not isinstance(rule, str) or rule not in COMBINERS:
        raise ValueError(f"{rule!r} is not a rule. Use {', '.join(COMBINERS)} or a Combiner.")
    return COMBINERS[rule]()


class Combined(nn.Module):
    """Members with their combiner. `rule` reads as its name, and takes a name or a combiner."""

    combiner: Combiner

    def __init__(self, members: Sequence[nn.Module], rule: str | Combiner) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.combiner = as_combiner(rule)

    @property
    def rule(self) -> str:
        return self.combiner.name

    def __setattr__(self, name: str, value: Any) -> None:
        # A property's setter would not do: torch registers a module before it looks for one.
        if name == "rule":
            name, value = "combiner", as_combiner(value)
        super().__setattr__(name, value)


def _votes(scores: Tensor) -> Tensor:
    return one_hot(scores.argmax(-1), scores).sum(0)


def _with_tie_break(votes: Tensor, log_probabilities: Tensor) -> Tensor:
    """The log of the votes plus half the probabilities, which can never outweigh a vote."""
    return torch.logaddexp(votes.log(), log_probabilities - math.log(2))
