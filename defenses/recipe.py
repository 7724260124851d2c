"""How members are trained, whatever the defense. The defaults are the FDT paper's."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Interval

from attacks.settings import Count, NonNegative, Positive, Share

MAX_EPOCHS = 100_000


@dataclass(frozen=True)
class Recipe:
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
    """What the rate is multiplied by at each milestone."""
    crop_padding: Annotated[int, Interval(ge=0, le=1024)] = 4
    """Pixels of padding before a random crop."""
    flip: bool = True
    """Mirror half of the images."""
    relu_slope: Share = 0.0
    """Above 0, every `nn.ReLU` becomes a leaky one with this slope."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the training passes; attacks always run in float32."""

    def lr_at(self, epoch: int) -> float:
        drops = sum(epoch >= milestone * self.epochs for milestone in self.milestones)
        return self.lr * self.lr_decay**drops
