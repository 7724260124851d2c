"""Live modules and factories: what is scored is what was given."""

from collections import namedtuple
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import bench
from bench.foreign.adapting import adapt
from bench.foreign.classifier import Classifier
from tests.bench.models.support import (
    Calling,
    by_hand,
    counts,
    digits,
    evaluate,
    network,
    untrained,
    warnings_of,
)

Heads = namedtuple("Heads", ["aux_logits", "logits"])

ORDINARY = {
    "attribute": lambda net, x: SimpleNamespace(logits=net(x)),
    "named tuple": lambda net, x: Heads(-net(x), net(x)),
    "dict": lambda net, x: {"aux": -net(x), "logits": net(x)},
    "dict of one": lambda net, x: {"out": net(x)},
    "with features": lambda net, x: (x.flatten(1), net(x)),
    "convolutional head": lambda net, x: net(x)[:, :, None, None],
    "probabilities": lambda net, x: net(x).softmax(1),
    "squeezed": lambda net, x: net(x).squeeze(),
    "squeezed inside": lambda net, x: net(x).squeeze().log_softmax(1),
    "in place": lambda net, x: net(x.mul_(255) / 255),
    "double": lambda net, x: net.double()(x.double()),
}


@pytest.mark.parametrize("form", ORDINARY)
@pytest.mark.parametrize("images", [1, 5])
def test_ordinary_outputs_give_the_bare_networks_probabilities_and_gradients(form, images):
    x, y = digits()
    adapted = adapt(Classifier(Calling(ORDINARY[form])), x[:8], 10, form, standard_classes=True)
    leaf = x[:images].clone().requires_grad_()
    found, expected = (model(leaf).log_softmax(1) for model in (adapted, network()))
    gradients = [
        torch.autograd.grad(F.nll_loss(each, y[:images]), leaf) for each in (found, expected)
    ]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert leaf.equal(x[:images])


@pytest.mark.parametrize(
    "model",
    [
        lambda: network().half(),
        lambda: network().bfloat16(),
        lambda: network().double(),
        lambda: Calling(lambda net, x: net(x.half()).softmax(1), network().half()),
        lambda: Calling(lambda net, x: 3 * F.one_hot(net(x).argmax(1), 10)),
        lambda: Calling(lambda net, x: net(x).argmax(1)),
        lambda: Calling(lambda net, x: net(torch.from_numpy(x.numpy())).numpy()),
    ],
)
@torch.no_grad()
def test_any_precision_and_hard_decisions_give_finite_float32_scores(model):
    x, _ = digits(count=30)
    found = adapt(Classifier(model()), x[:8], 10, "model")(x)
    assert (found.dtype, found.shape, found.isfinite().all()) == (torch.float32, (30, 10), True)
    assert found.argmax(1).equal(network()(x).argmax(1))


@pytest.mark.parametrize("finish", [lambda z: z, torch.sigmoid, torch.squeeze])
def test_a_single_output_tells_two_classes_apart(finish):
    def odds(net, x):
        return (net(x)[:, 1:2] - net(x)[:, :1]) / 4

    x, _ = digits(count=20)
    adapted = adapt(Classifier(Calling(lambda net, x: finish(odds(net, x)))), x, 2, "model")
    torch.testing.assert_close(adapted(x).softmax(1)[:, 1:], odds(network(), x).sigmoid())


@pytest.mark.parametrize("options", [{}, {"mean": 0, "std": 1}])
def test_two_heads_are_refused_and_never_cut_to_the_first(tmp_path, options):
    with pytest.raises(bench.InputError, match="nothing says which part decides"):
        evaluate(Calling(lambda net, x: (-net(x), net(x))), tmp_path, **options)


@pytest.mark.parametrize(
    ("width", "container", "key"), [(3, tuple, 1), (64, list, "1"), (3, dict, "scores")]
)
def test_the_test_images_never_choose_among_outputs(tmp_path, width, container, key):
    def forward(net, x):
        parts = {"embedding": x.flatten(1)[:, :width], "scores": net(x)}
        return parts if container is dict else container(parts.values())

    x, y = digits()
    data = x[y < 3], y[y < 3]
    with pytest.raises(bench.InputError, match="with --logits"):
        evaluate(Calling(forward), tmp_path, dataset=data)
    frame = evaluate(Calling(forward), tmp_path, dataset=data, logits=key, attack="clean")
    assert counts(frame) == by_hand(network(), *data)[:1]


def test_a_loss_and_a_feature_map_leave_no_doubt(tmp_path):
    model = Calling(lambda net, x: (x.mean(), x, net(x)))
    assert counts(evaluate(model, tmp_path, dataset=digits())) == by_hand(network())


def test_each_of_two_heads_can_be_chosen(tmp_path):
    model = Calling(lambda net, x: (-net(x), net(x)))
    assert counts(evaluate(model, tmp_path, logits=1)) == by_hand(network())
    assert counts(evaluate(model, tmp_path, logits=0)) == (0, 0)
    with pytest.raises(bench.InputError, match="has no output '2'"):
        evaluate(model, tmp_path, logits=2)


def test_a_module_list_is_scored_by_its_own_forward_if_it_has_one(tmp_path):
    class Chain(nn.ModuleList):
        def forward(self, x):
            return self[1](self[0](x))

    class Last(nn.ModuleList):
        def forward(self, x):
            return self[-1](x)

    class Named(nn.ModuleList):
        pass

    members = [network(), network(1, steps=2)]
    for model in (Chain([network()[:2], network()[2:]]), Last(members)):
        assert counts(evaluate(model, tmp_path)) == by_hand(model)
    assert set(evaluate(Named(members), tmp_path, attack="clean").members) == {2}


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: Calling(lambda net, x: torch.stack([net(x)] * 3)), r"shape \(3, \d+, 10\)"),
        (lambda: Calling(lambda net, x: net(x) / 0), "NaN or infinite"),
        (lambda: nn.Conv2d(3, 10, 8), r"cannot classify images of shape \(1, 8, 8\)"),
        (lambda: [network(), Calling(lambda net, x: F.pad(net(x), (0, 1)))], "numbers of outputs"),
        (lambda: network().state_dict(), "nn.Module"),
        (lambda: nn.Linear, "nn.Module"),
        (lambda: network().to("meta"), "meta device"),
        (torch.inference_mode()(untrained), "inference_mode"),
    ],
)
def test_what_is_no_classifier_is_refused(tmp_path, model, cause):
    with pytest.raises(bench.InputError, match=cause):
        evaluate(model(), tmp_path)


def test_a_slope_that_reaches_no_relu_is_refused(tmp_path):
    model = Calling(lambda net, x: net(x.flatten(1).relu()), nn.Linear(64, 10))
    with pytest.raises(bench.InputError, match="has none"):
        evaluate(model, tmp_path, relu_slope=0.1)

    def functional(shape, classes):
        return Calling(model.function, nn.Linear(64, classes))

    torch.save(model.state_dict(), file := tmp_path / "weights.pth")
    with pytest.raises(bench.InputError, match="has none"):
        evaluate(file, tmp_path, arch=functional, relu_slope=0.1)


def test_a_slope_reaches_every_use_of_one_relu_and_is_taken_back(tmp_path):
    def using(activation):
        flatten, first, _, last = network()
        return nn.Sequential(flatten, activation, first, activation, last)

    model, leaky = using(relu := nn.ReLU()), by_hand(using(nn.LeakyReLU(0.9)))
    assert counts(evaluate(model, tmp_path, relu_slope=0.9)) == leaky != by_hand(model)
    assert model[1] is model[3] is relu


def test_a_module_a_list_and_an_ensemble_score_as_in_plain_torch(tmp_path):
    members = [network(0), network(1, steps=10)]
    assert counts(evaluate(members[0], tmp_path)) == by_hand(members[0])
    for given, rule in [(members, "softmax"), (bench.Ensemble(members, "logits"), "logits")]:
        frame = evaluate(given, tmp_path)
        assert counts(frame) == by_hand(bench.Ensemble(members, rule))
        assert (set(frame.members), set(frame.rule)) == ({2}, {rule})


def test_an_ensemble_that_decides_in_its_own_way_is_scored_by_that(tmp_path):
    class AlwaysWrong(bench.Ensemble):
        def forward(self, x):
            return -super().forward(x)

    hooked = bench.Ensemble([network()])
    hooked.register_forward_hook(lambda module, x, scores: -scores)
    for ensemble in (AlwaysWrong([network()]), hooked):
        frame = evaluate(ensemble, tmp_path)
        assert counts(frame) == (0, 0)
        assert "members-hidden" in warnings_of(frame)


def test_an_ensembles_own_combiner_decides_while_attacks_see_its_members(tmp_path):
    class Weighted(bench.Combiner):
        def __init__(self, shares):
            super().__init__()
            self.shares = nn.Parameter(torch.tensor(shares))

        def forward(self, logits):
            return torch.einsum("m,mnk->nk", self.shares, logits)

    members = [network(), network(1, steps=3)]
    for shares, alone in [([1.0, 0.0], members[0]), ([0.0, 1.0], members[1])]:
        ensemble = bench.Ensemble(members, Weighted(shares))
        frame = evaluate(ensemble, tmp_path)
        assert counts(frame) == by_hand(alone)
        assert (set(frame.members), set(frame.rule), warnings_of(frame)) == ({2}, {"Weighted"}, "")
    with pytest.raises(bench.InputError, match="its own Weighted"):
        evaluate(ensemble, tmp_path, rule="vote")


def test_an_ensemble_that_its_members_do_not_reproduce_is_scored_whole(tmp_path):
    members = [Calling(lambda net, x: net(x).softmax(1), network(seed, 10)) for seed in (1, 2)]
    ensemble = bench.Ensemble(members, "logits")  # So it takes the mean of probabilities.
    assert counts(evaluate(ensemble, tmp_path, attack="clean")) == by_hand(ensemble)[:1]


@pytest.mark.parametrize("fails", [False, True])
def test_a_model_in_training_comes_back_as_it_was(tmp_path, fails):
    model = nn.Sequential(nn.BatchNorm2d(1), nn.Dropout(), network(), nn.Identity()).train()
    model[1].eval()
    model[2][1].weight.requires_grad_(False)
    model(digits()[0]).sum().backward()

    def state():
        weights = [(w, w.requires_grad, w.grad, w.data_ptr()) for w in model.parameters()]
        values = [t.tolist() for t in (*model.buffers(), model[0].weight.grad)]
        return [(m, m.training, set(vars(m))) for m in model.modules()], weights, values

    before, options = state(), {"relu_slope": 0.1, "straight_through": "3"}
    if fails:
        with pytest.raises(bench.InputError):
            evaluate(model, tmp_path, **options | {"straight_through": "3,absent"})
    else:
        evaluate(model, tmp_path, **options)
    assert state() == before


def test_a_layer_that_merges_its_weights_for_inference_is_told_to_train_again(tmp_path):
    class Merging(Calling):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    evaluate(model := Merging(lambda net, x: net(x)).train(), tmp_path, attack="clean")
    assert not model.merged


def test_a_clamp_that_changes_no_image_does_not_weaken_an_attack(tmp_path):
    clamped = Calling(lambda net, x: net(x.clamp_(0, 1)))
    assert counts(evaluate(clamped, tmp_path, eps=0.1)) == by_hand(network(), eps=0.1)


class Rounding(nn.Module):
    def forward(self, x):
        return torch.from_numpy((x * 8).numpy().round()) / 8


class RoundingMethod(Calling):
    def quantise(self, x):
        return (x * 8).round() / 8

    def forward(self, x):
        return self.net(self.quantise(x))


def test_attacks_go_straight_through_a_named_step(tmp_path):
    rounded = RoundingMethod(None)
    smooth = Calling(lambda net, x: net(x + (rounded.quantise(x) - x).detach()))
    expected = by_hand(rounded, eps=0.1, attacked=smooth)
    assert expected[1] < expected[0] - 20
    module = nn.Sequential(Rounding(), network())
    for model, step in [(module, "0"), (module, "Rounding"), (rounded, "quantise")]:
        assert counts(evaluate(model, tmp_path, eps=0.1, straight_through=step)) == expected
    assert counts(evaluate(rounded, tmp_path, eps=0.1))[1] > expected[1]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("roundng", "Did you mean 'Rounding'"),
        ("net", "input's shape"),
        ("idle", "never calls"),
        ("cut", "would change"),
    ],
)
def test_a_step_that_cannot_be_gone_through_is_refused(tmp_path, step, cause):
    def forward(net, x):
        model.cut(x)
        return net(x)

    model = Calling(forward)
    model.idle, model.cut = Rounding(), nn.Threshold(0.5, 0, inplace=True)
    with pytest.raises(bench.InputError, match=cause):
        evaluate(model, tmp_path, straight_through=step)
