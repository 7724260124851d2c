"""The warnings that more than one attack or check can raise."""

from torch import Tensor

from attacks.contract import Finding

TRY_BLACK_BOX = "Run spsa, transfer and autoattack, and trust only the lowest accuracy."

NAN_GRADIENTS = Finding(
    "nan-gradients",
    "Some gradients are NaN or infinite. Attacks cannot follow them, which looks like robustness.",
    "Look for a log, square root or division at zero in the model, and return plain logits.",
)
ZERO_GRADIENTS = Finding(
    "zero-gradients",
    "Some images have no gradient at all, so gradient attacks cannot move them.",
    "Give rounding, detached tensors or a hard vote inside the model a differentiable stand-in. "
    + TRY_BLACK_BOX,
)
RANDOMISED = Finding(
    "randomised",
    "The model's outputs change between passes over the same image, which can mislead attacks.",
    "If that is not intended, look for dropout or noise that ignores eval mode. If it is, the "
    "accuracy is that expected of one query, and an attack made for this noise may lower it.",
)

_LAST_PART = 0.1
_MIN_SHARE = 0.03
_MIN_IMAGES = 3


def is_late(step: Tensor, steps: int) -> Tensor:
    """Whether an image that fell after `step` of a run's `steps` fell in its last tenth."""
    return step > (1 - _LAST_PART) * steps


def unconverged(late: int, attacked: int) -> Finding | None:
    """A finding if more images fell late than the odd straggler that any run has."""
    if late < max(_MIN_IMAGES, _MIN_SHARE * attacked):
        return None
    return Finding(
        "unconverged",
        f"{late} of {attacked} images fell only in the last tenth of a run, "
        "so the attack had not converged and the accuracy is too high.",
        "Raise the attack's steps until the accuracy stops falling.",
    )
