"""The harness's side of an attack: it checks the proposed images and scores them itself."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pickle import PicklingError

import torch
from torch import Tensor, nn

from attacks.behaviour import input_gradient, is_randomised
from attacks.combiners import Combiner, one_hot
from attacks.contract import Problem
from attacks.margins import score_of
from attacks.target import Target
from bench.errors import BenchError
from bench.models.tuning import is_built_in, tuned_for_attacks

SCORING_QUERIES = 64
COMBINER_DRAWS = 4096


class WithoutGradient(nn.Module):
    def __init__(self, member: nn.Module) -> None:
        super().__init__()
        self.member = member

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.member(x.detach())
        return logits


class Scorer:
    """Scores images by the real rule, on a model that no plug-in's attack can touch."""

    def __init__(
        self, members: Sequence[nn.Module], rule: str | Combiner, classes: int, sample: Tensor
    ) -> None:
        self.plain = Target(members, rule, classes).to(sample.device)
        self.noisy = self.no_gradient = False
        """Whether any member is randomised, and whether no member has a gradient."""
        if not all(map(is_built_in, members)):
            gradients = [input_gradient(member, sample[:2]) for member in members]
            found = (each.nan_to_num(0, 0, 0).any() for each in gradients if each is not None)
            self.no_gradient = not any(found)
            self.noisy = any(is_randomised(member, sample) for member in members)
            pairs = zip(members, gradients, strict=True)
            members = [WithoutGradient(m) if gradient is None else m for m, gradient in pairs]
        self.randomised = self.plain.combiner.random or self.noisy
        self.target = attacked_form(members, rule, classes, self.noisy)
        """The model that built-in attacks get. It may share modules with the scored model."""
        self.target.sample = sample

    def blank(self, count: int) -> dict[str, Tensor]:
        """Return empty columns for `score` to fill."""
        columns = {
            "predicted": torch.zeros(count, dtype=torch.int64),
            "member_hits": torch.zeros(count, len(self.plain.members), dtype=torch.bool),
        }
        return columns | ({"shares": torch.zeros(count, 2)} if self.randomised else {})

    def score(self, x: Tensor, y: Tensor, batch_size: int | None = None) -> dict[str, Tensor]:
        """Return each image's `predicted` class, and N×M `member_hits` for the right members.

        For a randomised model these are the majority of many queries. Its `shares` are N×2: the
        share of right answers in each half of the queries. One half can then choose the worst
        of several attacks' images, and the other score it without the luck of that choice.
        """
        size = batch_size or len(x)
        parts = list(map(self._score, x.split(size), y.split(size)))
        return {name: torch.cat([part[name] for part in parts]).cpu() for name in parts[0]}

    @torch.no_grad()
    def query(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Ask once for the ensemble's N classes, and the members' M×N."""
        logits = _finite(self.plain.member_logits(x))
        return self.plain.combiner(logits).argmax(-1), logits.argmax(-1)

    @torch.no_grad()
    def _score(self, x: Tensor, y: Tensor) -> dict[str, Tensor]:
        logits = _finite(self._member_logits(x))
        answers = torch.stack([self._answers(draw, len(logits)) for draw in logits])
        chances = answers.mean(0)
        likeliest_mistake = chances.scatter(1, y[:, None], -1).argmax(-1)
        columns = {
            "predicted": y.where(score_of(chances, y) > 0.5, likeliest_mistake),
            "member_hits": ((logits.argmax(-1) == y).float().mean(0) > 0.5).T,
        }
        if self.randomised:
            columns["shares"] = score_of(answers, y).view(2, -1, len(y)).mean(1).T
        return columns

    def _member_logits(self, x: Tensor) -> Tensor:
        """Q×M×N×k logits of Q queries, which make two halves if the model is randomised."""
        if not self.noisy:
            return torch.stack([self.plain.member_logits(x)] * (2 if self.randomised else 1))
        # One at a time, since a model may make one draw for a whole batch.
        queries = [
            self.plain.member_logits(one) for _ in range(SCORING_QUERIES) for one in x.split(1)
        ]
        return torch.stack(torch.cat(queries, 1).split(len(x), 1))

    def _answers(self, logits: Tensor, queries: int) -> Tensor:
        """The N×k chances of each answer, given the members' logits in one of the queries."""
        rule = self.plain.combiner
        if rule.random and (stated := rule.member_chances()) is not None:
            return torch.einsum("m,mnk->nk", stated.to(logits), one_hot(logits.argmax(-1), logits))
        draws = COMBINER_DRAWS // queries if rule.random else 1
        decisions = torch.stack([rule(logits).argmax(-1) for _ in range(draws)], 1)
        ones = torch.ones_like(decisions).to(logits)
        return torch.zeros_like(logits[0]).scatter_add(1, decisions, ones) / draws


def _finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise BenchError("the model gave NaN or infinite logits, which cannot be scored")
    return logits


def standing(columns: Mapping[str, Tensor], labels: Tensor) -> Tensor:
    """Return a mask of the scored images that an attack could still make worse."""
    if "shares" in columns:
        return columns["shares"][: len(labels)].sum(1) > 0
    return columns["predicted"][: len(labels)] == labels


def expected_accuracies(stages: Sequence[Mapping[str, Tensor]]) -> list[float]:
    """Return each image's share of right answers at its worst stage, if the model is randomised."""
    if not all("shares" in columns for columns in stages):
        return []
    count = len(stages[0]["shares"])
    choosing, scoring = torch.stack([columns["shares"][:count] for columns in stages]).unbind(-1)
    shares: list[float] = scoring.gather(0, choosing.argmin(0, keepdim=True))[0].tolist()
    return shares


def attacked_form(
    members: Sequence[nn.Module], rule: str | Combiner, classes: int, noisy: bool = False
) -> Target:
    target = Target([tuned_for_attacks(member) for member in members], rule, classes, noisy)
    target.built_in = all(map(is_built_in, members))
    return target


@contextmanager
def isolated_copy(target: Target) -> Iterator[Target]:
    """Copy the model for a plug-in attack, which may change its mode or weights."""
    try:
        copy = deepcopy(target)
    except (TypeError, RuntimeError, PicklingError):  # It holds a lock, say, or an open session.
        copy = target
    state = deepcopy(target.state_dict()) if copy is target else None
    try:
        yield copy
    finally:
        if state is not None:
            target.eval().requires_grad_(False).load_state_dict(state)


def check_proposal(images: object, x: Tensor, problem: Problem) -> Tensor:
    """Raise if an attack's images overstep the threat. `x` is the harness's own copy."""
    if not isinstance(images, Tensor) or images.shape != x.shape:
        raise BenchError(f"the attack must return a tensor of shape {tuple(x.shape)}")
    proposed = images.detach().to(x).contiguous()
    try:
        problem.threat.check(proposed, x)
    except ValueError as error:
        raise BenchError(f"the attack {error}") from None
    return proposed
