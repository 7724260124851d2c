"""An ensemble as an ART estimator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from art.estimators.classification import PyTorchClassifier
from numpy.typing import NDArray
from torch import Tensor, nn

Array = NDArray[np.float32]


class _Sealed(nn.Module):
    """Hides the model from ART, which would move it and walk all its layers at every step."""

    def __init__(self, scores: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.scores = scores

    def forward(self, x: Tensor) -> Tensor:
        return self.scores(x.float())  # Some of ART's attacks send doubles.


class ArtClassifier(PyTorchClassifier):  # type: ignore[misc]
    """A function from images like `x` to logits, on `x`'s device, whichever that is."""

    def __init__(self, scores: Callable[[Tensor], Tensor], x: Tensor, classes: int) -> None:
        super().__init__(
            _Sealed(scores),
            # A mean would scale each image's gradient by the size of its batch.
            loss=nn.CrossEntropyLoss(reduction="sum"),
            input_shape=tuple(x.shape[1:]),
            nb_classes=classes,
            clip_values=(0.0, 1.0),
            preprocessing=None,
            device_type="cpu",
        )
        self._device = x.device

    @torch.no_grad()
    def predict(self, x: Array, batch_size: int = 128, **_: Any) -> Array:
        """As ART's, without the DataLoader that collates the images one by one."""
        batches = torch.tensor(x, dtype=torch.float32, device=self.device).split(batch_size)
        scores: Array = torch.cat([self.model(batch) for batch in batches]).cpu().numpy()
        return scores
