"""The caller's model is scored in eval mode wherever it keeps its parts, and comes back whole."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import bench
from tests.bench.models.support import Calling, by_hand, counts, digits, evaluate, network

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
GLOBAL = {}


def with_statistics():
    """In training mode it scores far worse, and overwrites its statistics."""
    return nn.Sequential(nn.BatchNorm2d(1), nn.Dropout(0.9), network()).train()


def state(net):
    tensors = {name: value.tolist() for name, value in net.state_dict().items()}
    weights = [(weight.requires_grad, weight.grad) for weight in net.parameters()]
    return tensors, weights, [module.training for module in net.modules()]


def as_a_global(net):
    GLOBAL["net"] = net
    return Calling(lambda _, x: GLOBAL["net"](x))


def holding(held, reach):
    model = Calling(lambda _, x: reach(model.held)(x))
    model.held = held
    return model


def rarely_called(net):
    return Calling(lambda other, x: net(x) if len(x) == 100 else other(x))


HIDDEN = {
    "list": lambda net: holding([net], lambda held: held[0]),
    "nested": lambda net: holding({"a": [(net,)]}, lambda held: held["a"][0][0]),
    "helper object": lambda net: holding(SimpleNamespace(net=net), lambda held: held.net),
    "bound method": lambda net: holding(net.forward, lambda held: held),
    "partial": lambda net: holding(partial(net), lambda held: held),
    "closure": rarely_called,
    "global": as_a_global,
}


@pytest.mark.parametrize("place", HIDDEN)
def test_a_member_that_torch_overlooks_is_in_eval_mode_and_comes_back(tmp_path, place):
    net = with_statistics()
    before = state(net)
    frame = evaluate(HIDDEN[place](net), tmp_path, attack="clean")
    assert state(net) == before
    assert counts(frame) == by_hand(net.eval())[:1]


def test_a_module_traced_in_training_mode_keeps_its_statistics(tmp_path):
    net = nn.Sequential(nn.BatchNorm2d(1), network()).train()
    traced = torch.jit.trace(net, digits()[0], check_trace=False)
    before = state(traced)
    evaluate(traced, tmp_path)
    assert state(traced) == before


def test_tensors_that_a_model_overwrites_or_replaces_come_back(tmp_path):
    def forward(net, x):
        model.seen.add_(len(x))
        model.last = x.detach()
        return net(x)

    model = Calling(forward)
    model.seen, model.last = torch.zeros(()), (first := torch.ones(3))
    assert counts(evaluate(model, tmp_path)) == by_hand(network())
    assert (model.seen.item(), model.last is first) == (0, True)


class Adapting(nn.Module):
    """Takes a large step on the entropy of each batch, as Tent does."""

    def __init__(self, *, resets=True, momentum=0.0):
        super().__init__()
        self.net, self.resets = network(steps=10), resets
        self.start = {key: value.clone() for key, value in self.net.state_dict().items()}
        self.optimiser = torch.optim.SGD(self.net.parameters(), 2.0, momentum)

    def loss(self, x):
        logits = self.net(x.detach().requires_grad_())  # Frozen weights then raise no error.
        return -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()

    def forward(self, x):
        with torch.enable_grad():
            self.optimiser.zero_grad()
            self.loss(x).backward()
            self.optimiser.step()
        answer = self.net(x)
        if self.resets:
            self.net.load_state_dict(self.start)
        return answer


def test_a_model_that_adapts_to_each_batch_is_scored_as_it_adapts(tmp_path):
    model, (x, y) = Adapting(), digits()
    right, before = int((model(x).argmax(1) == y).sum()), state(model)[0]
    assert abs(right - by_hand(model.net)[0]) > 5
    clean, robust = counts(frame := evaluate(model, tmp_path, eps=0.2))
    assert (clean, state(model)[0]) == (right, before)
    assert robust < clean - 10
    assert "no-gradient" not in " ".join(frame.warnings)


def test_a_model_that_keeps_adapting_is_refused_and_comes_back(tmp_path):
    model = Adapting(resets=False, momentum=0.9)
    before = state(model)
    with pytest.raises(bench.InputError, match="reset itself"):
        evaluate(model, tmp_path)
    assert (state(model), model.optimiser.state) == (before, {})
    assert not list(tmp_path.rglob("*.safetensors"))


class Tent(Adapting):
    """As its authors wrote it: it resets first, and returns the logits that it stepped on."""

    @torch.enable_grad()
    def forward(self, x):
        self.net.load_state_dict(self.start)
        for _ in range(2):
            logits = self.net(x)
            (-(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()).backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
        return logits


def test_a_model_that_resets_before_each_batch_is_scored_and_comes_back(tmp_path):
    before = state(model := Tent())
    clean = counts(evaluate(model, tmp_path))[0]
    assert state(model) == before
    x, y = digits()
    assert clean == (model(x).argmax(1) == y).sum()


def functional(net, x):
    return net(x - 0.1 * torch.func.grad(lambda x: net(x).log_softmax(1).amax(1).sum())(x).sign())


def sharpened(net, x):
    """ODIN's step towards the predicted class, written with no thought of `no_grad`."""
    x = x.requires_grad_()
    (gradient,) = torch.autograd.grad(net(x).log_softmax(1).amax(1).sum(), x)
    return net(x - 0.1 * gradient.sign())


def purified(net, x):
    """It reads `.grad`, which only a leaf has."""
    with torch.enable_grad():
        x = x.clone().requires_grad_()
        net(x).log_softmax(1).amax(1).sum().backward()
    return net(x - 0.1 * x.grad.sign())


@pytest.mark.filterwarnings("ignore:The .grad attribute")
@pytest.mark.parametrize("forward", [sharpened, purified, functional])
def test_a_model_that_takes_a_gradient_in_its_forward_pass_is_scored(tmp_path, forward):
    x, y = digits()
    right = int((Calling(forward)(x).argmax(1) == y).sum())
    assert right != by_hand(network())[0]
    assert counts(evaluate(Calling(forward), tmp_path))[0] == right
