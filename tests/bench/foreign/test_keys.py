"""A changed model is never served an old result, and the same one is not measured twice."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import bench
from bench.config.presets import find_preset
from bench.config.request import EvalRequest
from bench.plan.given import plan_given
from bench.store.cache import Store
from tests.bench.models.support import Calling, by_hand, counts, evaluate, network

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def weights(model, folder, **options):
    request = EvalRequest.of(models=model, dataset="digits", attacks="clean", **options)
    return plan_given(request, find_preset("smoke"), Store(folder))[0].spec.weights


def frozen(net):
    return torch.jit.freeze(torch.jit.script(net))


def in_a_closure(net):
    return Calling(lambda _, x: net(x), nn.Identity())


def in_numpy(net):
    first, last = (layer.weight.detach().numpy().T for layer in (net[1], net[3]))
    return Calling(lambda _, x: (np.maximum(x.flatten(1).numpy() @ first, 0) @ last).argmax(1))


def quantised(net):
    return torch.ao.quantization.quantize_dynamic(net, {nn.Linear})


def exported(net):
    batch = {0: torch.export.Dim.AUTO}
    return torch.export.export(net, (torch.rand(3, 1, 8, 8),), dynamic_shapes=[batch]).module()


@pytest.mark.parametrize("hide", [frozen, in_a_closure, in_numpy, quantised, exported])
def test_weights_in_any_form_decide_the_key_and_can_be_checked(tmp_path, hide):
    first, again, other = (weights(hide(network(seed)), tmp_path) for seed in (0, 0, 1))
    assert first.key == again.key != other.key
    assert not first.origin.evidence.reads


def test_a_constant_and_an_activation_decide_the_key(tmp_path):
    def shifted(by, activation=torch.relu):
        return Calling(lambda net, x: net(activation(x - by)))

    models = [shifted(0.1), shifted(0.1), shifted(0.1001), shifted(0.1, torch.tanh)]
    assert len({weights(model, tmp_path).key for model in models}) == 3


def test_a_threshold_that_no_clean_image_reaches_decides_the_key(tmp_path):
    class Detector(Calling):
        def forward(self, x):
            return self.net(x.flip(-1) if float(x.max()) > self.threshold else x)

    model, keys = Detector(None), set()
    for model.threshold in (2, 3):
        keys.add(weights(model, tmp_path).key)
    assert len(keys) == 2


def test_a_backward_pass_of_the_users_own_decides_the_key(tmp_path):
    def rounding(slope):
        class Round(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x.round())
            backward = staticmethod(lambda context, gradient: slope * gradient)

        return Calling(lambda net, x: net(Round.apply(x)))

    first, again, other = (weights(rounding(slope), tmp_path).key for slope in (1, 1, -1))
    assert first == again != other


def with_a_backward_pre_hook(slope):
    net = network()
    net[2].register_full_backward_pre_hook(lambda _, gradients: (slope * gradients[0],))
    return net


def with_a_tensor_hook(slope):
    def forward(net, x):
        if x.requires_grad:
            x.register_hook(partial(torch.mul, other=slope))
        return net(x)

    return Calling(forward)


def with_a_detour(slope):
    return Calling(lambda net, x: net(x.detach() + slope * (x - x.detach())))


@pytest.mark.parametrize("make", [with_a_backward_pre_hook, with_a_tensor_hook, with_a_detour])
def test_a_change_to_the_gradient_alone_decides_the_key(tmp_path, make):
    first, again, other = (weights(make(slope), tmp_path).key for slope in (1, 1, -1))
    assert first == again != other


def test_a_live_model_is_found_done_after_it_was_handed_back(tmp_path):
    model = nn.Sequential(nn.Dropout(), Calling(lambda net, x: net(x))).train()
    assert evaluate(model, tmp_path).equals(evaluate(model, tmp_path))
    with torch.no_grad():
        model[1].net[3].bias[0] += 99
    assert counts(evaluate(model, tmp_path)) == by_hand(model.eval())


def test_a_replaced_file_behind_a_factory_is_measured_again(tmp_path):
    factory, file = tmp_path / "deployed.py", tmp_path / "deployed.pt"
    factory.write_text(f"import torch\ndef model(): return torch.jit.load({str(file)!r})")
    frozen(network()).save(str(file))
    sent = pickle.dumps(weights(f"{factory}:model", tmp_path))
    assert len(pickle.loads(sent).members(None)) == 1
    assert counts(evaluate(f"{factory}:model", tmp_path)) == by_hand(network())
    frozen(network(steps=3)).save(str(file))
    assert counts(evaluate(f"{factory}:model", tmp_path)) == by_hand(network(steps=3))
    with pytest.raises(bench.BenchError, match="changed while the run was under way"):
        pickle.loads(sent).members(None)


def test_a_setting_that_a_factorys_file_reads_on_import_is_read_again(tmp_path):
    (factory := tmp_path / "configured.py").write_text(
        "import pathlib, torchvision\nfrom tests.bench.models.support import network, nn\n"
        "MEAN = float(pathlib.Path(__file__).with_name('mean.txt').read_text())\n"
        "def model(): return nn.Sequential(torchvision.transforms.Normalize(MEAN, 1), network())"
    )
    keys = []
    for mean in ("0", "0.4", "0"):
        (tmp_path / "mean.txt").write_text(mean)
        keys.append(weights(f"{factory}:model", tmp_path).key)
    assert keys[0] == keys[2] != keys[1]


SHIFT = 0.0


class Shifted(Calling):
    def forward(self, x):
        return self.net(x + SHIFT)


def test_a_live_model_must_compute_the_same_where_it_is_sent(tmp_path, monkeypatch):
    sent = pickle.dumps(weights(Shifted(None), tmp_path))
    assert len(pickle.loads(sent).members(None)) == 1
    monkeypatch.setitem(globals(), "SHIFT", 0.1)
    with pytest.raises(bench.BenchError, match="computes something else"):
        pickle.loads(sent).members(None)


def test_other_kernels_and_threads_give_the_same_key(tmp_path):
    layers = [
        nn.Conv2d(1, 32, 3),
        nn.GELU(),
        nn.Conv2d(32, 32, 3),
        nn.Flatten(),
        nn.Linear(512, 10),
    ]
    model, x, threads = nn.Sequential(*layers), torch.rand(64, 1, 8, 8), torch.get_num_threads()
    key, scores = weights(model, tmp_path).key, model(x)
    try:
        torch.set_num_threads(2)
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            assert weights(model, tmp_path).key == key
            if model(x).equal(scores):
                pytest.skip("this build of torch has only one kernel for convolutions")
    finally:
        torch.set_num_threads(threads)


@pytest.mark.slow
def test_another_instruction_set_gives_the_same_key(tmp_path, monkeypatch):
    import torchvision

    model = nn.Sequential(nn.Conv2d(1, 3, 1), torchvision.models.resnet18(num_classes=10))
    torch.save(model, tmp_path / "whole.pt")
    script = (
        "from tests.bench.foreign.test_keys import weights; import pathlib;"
        f"folder = pathlib.Path({str(tmp_path)!r});"
        "print(weights(folder / 'whole.pt', folder, allow_code=True).key)"
    )
    keys = [subprocess.check_output([sys.executable, "-c", script])]
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "SSE41")
    assert subprocess.check_output([sys.executable, "-c", script]) in keys
