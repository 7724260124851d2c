"""Whether an attack was still breaking images when it stopped."""

from attacks.contract import Finding

_LAST_PART = 0.1
_MIN_SHARE = 0.03
_MIN_IMAGES = 3


def is_late(step: int, steps: int) -> bool:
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
