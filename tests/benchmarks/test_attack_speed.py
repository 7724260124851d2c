"""Our whole `bench eval`, against stock libraries on the plain model: DVERGE's released weights."""

import numpy as np
import pytest
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from pyautoattack import AutoAttack

import bench
from bench.devices import full_float32
from bench.models.builtin import ARCHITECTURES
from bench.models.ensemble import Member
from bench.models.weight_files import read_states

GPU = torch.cuda.is_available()


class Contest:
    def __init__(self, real_data, device, out):
        self.weights = real_data("checkpoints/dverge-3xresnet20.pth")
        self.data, self.device, self.out = real_data("cifar10.npz"), device, out
        members = []
        for state in read_states(self.weights):
            members.append(Member(ARCHITECTURES["resnet20"]((3, 32, 32), 10), [0] * 3, [1] * 3))
            members[-1].load_state_dict(state)
        self.model = bench.Ensemble(members).to(device).eval()
        self.survivors = {"baseline_survivors": [], "our_survivors": []}
        self.evaluate("clean", 0.01, 1)  # Loads the data, and probes the model.

    def evaluate(self, attack, eps, images):
        options = {"attack": attack, "eps": eps, "images": images, "preset": "paper"}
        return bench.evaluate(self.weights, dataset=self.data, out=self.out, quiet=True, **options)

    def run(self, compare, stock_attack, attack, budgets, images):
        arrays = np.load(self.data)
        x = torch.from_numpy(arrays["x_test"][:images]).permute(0, 3, 1, 2).contiguous() / 255
        x, y = x.to(self.device), torch.from_numpy(arrays["y_test"][:images]).to(self.device)

        def stock():
            for eps in budgets:
                with full_float32(self.device):
                    right = [self.model(z).argmax(1) == y for z in (x, stock_attack(x, y, eps))]
                self.survivors["baseline_survivors"].append(int((right[0] & right[1]).sum()))
            return images

        def ours():
            frame = self.evaluate(attack, budgets, images)
            worst = frame[frame.attack == "worst-case"].sort_values("eps")
            self.survivors["our_survivors"] += worst.correct.tolist()
            return images

        notes = self.survivors | {"images": images}
        compare(stock, ours, rounds=1, unit="images", notes=lambda: notes)
        return self.survivors["our_survivors"], self.survivors["baseline_survivors"]


@pytest.fixture
def contest(real_data, device, tmp_path):
    return Contest(real_data, device, tmp_path)


def test_pgd(compare, contest):
    def stock(x, y, eps):
        np.random.seed(0)  # noqa: NPY002 - ART draws from the global generator
        loss = torch.nn.CrossEntropyLoss()
        model = PyTorchClassifier(contest.model, loss, (3, 32, 32), 10, clip_values=(0, 1))
        settings = {"max_iter": 50, "num_random_init": 5, "batch_size": len(x), "verbose": False}
        attack = ProjectedGradientDescent(model, eps=eps, eps_step=eps / 5, **settings)
        return torch.from_numpy(attack.generate(x.cpu().numpy(), y.cpu().numpy())).to(x.device)

    ours, theirs = contest.run(compare, stock, "pgd", [0.01, 0.02], 500 if GPU else 32)
    assert sum(ours) <= sum(theirs)


def test_standard_suite(compare, contest):
    def stock(x, y, eps):
        attack = AutoAttack(contest.model, eps=eps, version="standard", device=x.device, seed=0)
        return attack.run_standard_evaluation(x, y, batch_size=len(x))[0]

    ours, theirs = contest.run(compare, stock, "standard", [0.01], 100 if GPU else 12)
    assert ours < theirs
