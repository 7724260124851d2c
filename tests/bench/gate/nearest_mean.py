"""A classifier of digits that takes no training, and the command that measures it."""

from pathlib import Path

import torch
from sklearn.datasets import load_digits

EVAL = "eval model.pt --arch net.py:net --dataset digits --preset smoke --images 100 --eps 0.05"
OURS = f"{EVAL} --attack fgsm --name ours"
NET = """
from torch import nn
def net(shape=None, classes=10):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes, bias=False))
"""


def write_models():
    """Write `model.pt`, and `weak.pt`, which has lost half of its classes."""
    x, y = (torch.tensor(array) for array in load_digits(return_X_y=True))
    means = torch.stack([x[y == digit].mean(0) for digit in range(10)]).float()
    weight = torch.nn.functional.normalize(means)
    torch.save({"1.weight": weight}, "model.pt")
    torch.save({"1.weight": weight * (torch.arange(10) < 5)[:, None]}, "weak.pt")
    Path("net.py").write_text(NET)
