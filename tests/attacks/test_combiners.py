import pytest
import torch
from torch import nn

import bench
from attacks.combiners import Combiner, MeanSoftmax, Vote, as_combiner
from attacks.gradient import PGD
from attacks.mora import MORA
from attacks.target import Target
from tests.attacks.support import RULES, broken, digits, digits_model, digits_problem


class Weighted(Combiner):
    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([0.7, 0.2, 0.1]))

    def forward(self, logits):
        return torch.einsum("m,mnk->nk", self.weights, logits)


class Borda(Combiner):
    """Ranks have no gradient."""

    def forward(self, logits):
        return logits.argsort(-1).argsort(-1).sum(0).float()

    def stand_in(self, logits):
        return logits.mean(0)


@pytest.mark.parametrize("rule", [*RULES, Weighted(), Borda()])
def test_deciding_scores_pick_what_the_rule_picks_and_have_a_gradient(rule):
    torch.manual_seed(0)
    combiner, logits = as_combiner(rule), (3 * torch.randn(3, 500, 5)).requires_grad_()
    scores = combiner.deciding_scores(logits)
    assert torch.equal(scores.argmax(-1), combiner(logits).argmax(-1))
    assert torch.autograd.grad(scores[:, 0].sum(), logits)[0].abs().sum((0, 2)).min() > 0


@pytest.mark.parametrize("combiner", [Weighted(), Borda()])
def test_mora_attacks_a_combiner_that_is_not_ours(combiner):
    problem = digits_problem(digits_model(combiner))
    by_pgd = broken(PGD(steps=20, restarts=1), problem).sum()
    assert broken(MORA(steps=20), problem).sum() >= by_pgd > 10


@pytest.mark.parametrize("rule", ["typo", "Vote", None, Vote, ["vote"]])
def test_an_unknown_rule_is_refused(rule):
    with pytest.raises(bench.InputError, match="softmax, logits, vote"):
        bench.Ensemble([nn.Identity()], rule)
    with pytest.raises(ValueError, match="is not a rule"):
        Target([nn.Identity()], rule, 2)


def test_the_rule_can_be_read_and_changed():
    ensemble, x = bench.Ensemble(digits_model().members), digits()[0][:5]
    logits = torch.stack([member(x) for member in ensemble.members])
    assert ensemble.rule == "softmax"
    ensemble.rule = "logits"
    assert (ensemble.rule, ensemble(x).tolist()) == ("logits", logits.mean(0).tolist())
    ensemble.rule = Borda()
    assert (ensemble.rule, ensemble(x).tolist()) == ("Borda", Borda()(logits).tolist())


def test_a_subclass_does_not_take_a_built_in_name():
    assert type("Sharper", (MeanSoftmax,), {})().name == "Sharper"
