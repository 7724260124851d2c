"""The training recipe and the seeds, which all defenses share."""

import hashlib
from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Ge, Interval

from attacks.settings import Count, NonNegative, Positive, Share

MAX_EPOCHS = 100_000


@dataclass(frozen=True)
class Recipe:
    """How members are trained. Each field is a `train.` setting; the defaults are the FDT paper's.

    A defense that needs another value returns a changed copy from `Defense.recipe`.
    """

    epochs: Annotated[int, Interval(ge=1, le=MAX_EPOCHS)] = 200
    """Passes over the training images."""
    images: Annotated[int, Ge(0)] = 0
    """The most training images to use; 0 means all."""
    batch_size: Count = 128
    """Images in a step."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """Adam, or SGD with momentum."""
    lr: Positive = 1e-3
    """The first learning rate."""
    momentum: Share = 0.9
    """SGD's momentum."""
    weight_decay: NonNegative = 1e-4
    """The L2 penalty."""
    milestones: tuple[Share, ...] = (0.5, 0.75)
    """The shares of the run after which the rate drops."""
    lr_decay: Share = 0.1
    """The factor on the learning rate at each milestone."""
    crop_padding: Annotated[int, Interval(ge=0, le=1024)] = 4
    """Pixels of padding before a random crop."""
    flip: bool = True
    """Mirror half of the images."""
    relu_slope: Share = 0.0
    """Above 0, every `nn.ReLU` becomes a leaky one with this slope."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The number format of the training passes; attacks always run in float32."""
    ema: Annotated[float, Interval(ge=0, lt=1)] = field(default=0.0, metadata={"added": True})
    """Above 0, the result is a moving average of the weights with this decay, such as 0.995."""

    def lr_at(self, epoch: int) -> float:
        """The learning rate of `epoch`, which is counted from 0."""
        drops = sum(epoch >= milestone * self.epochs for milestone in self.milestones)
        return self.lr * self.lr_decay**drops


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed for one purpose, such as `derive_seed(run_seed, "order", epoch)`.

    It never depends on the order in which work is done.
    """
    text = "/".join(map(str, parts))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1
