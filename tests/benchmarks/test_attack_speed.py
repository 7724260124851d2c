"""Our whole `bench eval`, against stock libraries on the plain model: DVERGE's released weights."""

import pytest
import torch

import bench
from tests.benchmarks import stock
from tests.benchmarks.profiling import seconds_by_stage

GPU = torch.cuda.is_available()


@pytest.fixture
def contest(compare, apart, real_data, device, tmp_path):
    """Returns our survivors and the baseline's, at each budget."""
    weights, data = real_data("checkpoints/dverge-3xresnet20.pth"), real_data("cifar10.npz")

    def evaluate(attack, eps, images):
        options = {"attack": attack, "eps": eps, "images": images, "preset": "paper"}
        return bench.evaluate(weights, dataset=data, out=tmp_path, quiet=True, **options)

    def run(stock_attack, attack, budgets, images):
        subject, ours, theirs = (weights, data, images, device), [], []
        # Both sides import their libraries and load the data before the clock starts.
        evaluate("fgsm", 0.01, 1)
        apart(stock.survivors, stock.nothing, 0, *subject)

        def attack_stock():
            theirs.extend(apart(stock.survivors, stock_attack, eps, *subject) for eps in budgets)
            return images

        def attack_ours():
            frame = evaluate(attack, budgets, images)
            ours.extend(frame[frame.attack == "worst-case"].sort_values("eps").correct.tolist())
            return images

        def notes():
            asked = {"attacks": attack, "eps": budgets, "images": images}
            stages = seconds_by_stage(tmp_path, models=weights, dataset=data, **asked)
            survivors = {"baseline_survivors": theirs, "our_survivors": ours}
            return {"images": images, **survivors, "our_seconds": stages}

        compare(attack_stock, attack_ours, rounds=1, unit="images", notes=notes)
        return ours, theirs

    return run


def test_pgd(contest):
    ours, theirs = contest(stock.pgd, "pgd", [0.01, 0.02], 500 if GPU else 48)
    assert sum(ours) <= sum(theirs)


def test_standard_suite(contest):
    ours, theirs = contest(stock.autoattack, "standard", [0.01], 100 if GPU else 24)
    assert ours < theirs
