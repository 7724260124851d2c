"""The warnings that more than one attack or check can raise."""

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
    "If that is not intended, look for dropout or noise that ignores eval mode. If it is, "
    "read the accuracy as an upper bound: an attack made for this noise may do better.",
)
