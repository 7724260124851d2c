import pytest
import torch
import torchvision
from torch.nn import functional as F

from bench import Ensemble
from bench.models.architecture import ARCHITECTURES, NARROW_ARCHITECTURES, Architecture
from bench.models.networks import conv1x1
from bench.models.tuning import tuned_for_attacks


def parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("name", "millions", "digits"),
    [
        ("resnet20", 0.27, 2),  # He et al. 2016, table 6
        ("resnet32-pad", 0.46, 2),
        ("resnet56-pad", 0.85, 2),
        ("wrn-28-10", 36.5, 1),  # Zagoruyko and Komodakis 2016, table 4
    ],
)
def test_sizes_are_the_published_ones(name, millions, digits):
    with torch.device("meta"):
        member = Architecture.find(name).member((3, 32, 32), 10)
    assert round(parameters(member) / 1e6, digits) == millions


def test_resnet50_is_torchvisions_with_a_small_stem():
    with torch.device("meta"):
        ours = Architecture.find("resnet50").member((3, 32, 32), 10).model.state_dict()
        theirs = torchvision.models.resnet50(num_classes=10).state_dict()
    differing = {key for key in theirs if ours[key].shape != theirs[key].shape}
    assert (ours.keys(), differing) == (theirs.keys(), {"conv1.weight"})


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_training_step_lowers_the_loss(name):
    torch.manual_seed(0)
    member = Architecture.find(name).member((2, 8, 10), 7)
    x, y = torch.rand(3, 2, 8, 10), torch.tensor([0, 6, 3])
    before = F.cross_entropy(member(x), y)
    before.backward()
    assert all(parameter.grad is not None for parameter in member.parameters())
    torch.optim.SGD(member.parameters(), 1e-6 if name == "resnet50" else 1e-4).step()
    assert F.cross_entropy(member(x), y) < before


@pytest.mark.parametrize("name", ["small-cnn", *NARROW_ARCHITECTURES])
def test_any_shape_trains_on_a_batch_of_one(name):
    for shape in [(1, 2, 2), (1, 28, 28), (3, 64, 64), (4, 9, 33)]:
        member = Architecture.find(name).member(shape, 200)
        assert member(torch.rand(1, *shape)).shape == (1, 200)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 20, 24)], ids=str)
@pytest.mark.parametrize("name", ["small-cnn", "resnet20-pad", *NARROW_ARCHITECTURES])
def test_the_tuned_form_is_the_same_function(name, shape):
    torch.manual_seed(0)
    mean, std = [0.4] * shape[0], [0.2] * shape[0]
    member = Architecture.find(name).member(shape, 5, mean, std, relu_slope=0.1)
    member(torch.rand(16, *shape))  # gives batch norm something to fold
    plain = member.eval().model.to(memory_format=torch.contiguous_format)
    x = torch.rand(4, *shape, requires_grad=True)
    expected, found = plain((x - 0.4) / 0.2), tuned_for_attacks(member)(x)
    gradients = [torch.autograd.grad(logits[:, 0].sum(), x)[0] for logits in (found, expected)]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert gradients[0].is_contiguous()


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 4, 4)], ids=str)
def test_a_chain_of_matrices_gives_its_members_bits(shape):
    """FDT's x′ is made on it, so other rounding would give other weights."""
    mean, std = [0.4, 0.5, 0.6][: shape[0]], [0.2, 0.3, 0.1][: shape[0]]
    chain = tuned_for_attacks(Architecture.find("small-cnn").member(shape, 5, mean, std))
    x = torch.rand(9, *shape, requires_grad=True)
    found, expected = chain(x), chain.member(x)
    assert len(chain.steps) > 1
    assert found.equal(expected)
    assert torch.equal(*(torch.autograd.grad(z[:, 0].sum(), x)[0] for z in (found, expected)))


def test_the_three_rules_can_each_pick_another_class():
    logits = torch.tensor(
        [[0.1, 0, 0], [0.1, 0, 0], [0.1, 0, 0], [0, 5, 0], [0, 5, 0], [-50, -50, 50]]
    )

    class Fixed(torch.nn.Module):
        def __init__(self, row):
            super().__init__()
            self.row = row

        def forward(self, x):
            return self.row[None]

    members, x = [Fixed(row) for row in logits], torch.zeros(1)
    picks = [Ensemble(members, rule)(x).argmax().item() for rule in ("vote", "softmax", "logits")]
    assert picks == [0, 1, 2]
    torch.testing.assert_close(Ensemble(members)(x).exp()[0], logits.softmax(1).mean(0))


@pytest.mark.parametrize("inputs", [4, 8, 12, 16, 24])
def test_a_strided_shortcut_has_the_closed_forms_gradient(inputs):
    """With few channels, oneDNN's own kernel for this corrupts the heap."""
    torch.manual_seed(0)
    shortcut = conv1x1(inputs, 16, 2).to(memory_format=torch.channels_last)
    x = torch.randn(2, inputs, 64, 64).contiguous(memory_format=torch.channels_last)
    upstream = torch.randn(2, 16, 32, 32)
    shortcut(x).backward(upstream)
    expected = torch.einsum("nohw,nihw->oi", upstream, x[:, :, ::2, ::2])
    torch.testing.assert_close(shortcut.weight.grad[:, :, 0, 0], expected, atol=1e-3, rtol=1e-4)
