"""The warnings that more than one attack or check can raise."""

from torch import Tensor

from attacks.contract import Finding


def masking(code: str, message: str) -> Finding:
    advice = "Use triage, fast or standard, which get past this by themselves."
    return Finding(code, message, advice, repairable=True)


NAN_GRADIENTS = masking(
    "nan-gradients",
    "Some gradients are NaN or infinite. Attacks cannot follow them, which looks like robustness.",
)
ZERO_GRADIENTS = masking(
    "zero-gradients", "Some images have no gradient at all, so this attack cannot move them."
)
RANDOMISED = Finding(
    "randomised",
    "The model's outputs change between passes over the same image. Its accuracy is that "
    "expected of one query.",
    "If that is not intended, look for dropout or noise that ignores eval mode.",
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
        "Raise the attack's steps until the accuracy stops falling, or use triage.",
        repairable=True,
    )
