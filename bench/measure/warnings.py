"""The warnings that only outcomes can give: chance accuracy, and a weak attack beating a strong."""

from collections.abc import Sequence

from torch import Tensor

from reports.records import BROKEN, SURVIVED, Flag, Result

FEWEST_IMAGES = 20
CHANCE_MARGIN = 0.1
ONE_STEP = "fgsm"
# A lead of this many standard deviations in a sign test arises by luck about once in 200.
CLEAR_LEAD = 2.5

UNNORMALISED = Flag(
    code="no-normalisation",
    message="The weights came with no normalisation, so the network saw pixels in [0, 1]. "
    "Most are trained on normalised images, and score too low without them.",
    advice="Give the training's values with --mean and --std; for none, --mean 0 --std 1.",
)

SEEN_IN_TRAINING = Flag(
    code="seen-in-training",
    message="--split val attacks images from the training set, and given weights were most "
    "likely trained on them, so these accuracies are too high.",
    advice="Use them only to choose between settings, and report the test split.",
)


def near_chance(right: Tensor, labels: Tensor) -> list[Flag]:
    accuracy = float(right.float().mean())
    chance = int(labels.bincount().max()) / len(labels)
    ceiling = min(chance + CHANCE_MARGIN * (1 - chance), 3 * chance)
    if len(labels) < FEWEST_IMAGES or accuracy > ceiling:
        return []
    return [
        Flag(
            code="near-chance",
            message=f"Clean accuracy is {accuracy:.0%}, and always naming the commonest class "
            f"would give {chance:.0%}, so the robust accuracies say little.",
            advice="For given weights, check the normalisation (--mean, --std) and the order of "
            "the labels. For a model trained here, train for longer or change the learning rate.",
        )
    ]


def beaten_by_weaker(result: Result, others: Sequence[Result]) -> list[Flag]:
    """Flags for a many-step white-box result that one step or a black box clearly beats."""
    if result.eps is None or result.black_box or _only_one_step(result):
        return []
    flags: dict[str, Flag] = {}
    for other in others:
        if (other.eps, other.norm) != (result.eps, result.norm) or other.suite:
            continue
        if not (other.black_box or other.method == ONE_STEP):
            continue
        pairs = list(zip(result.outcomes, other.outcomes, strict=False))
        gained, lost = pairs.count((SURVIVED, BROKEN)), pairs.count((BROKEN, SURVIVED))
        if gained - lost > CLEAR_LEAD * (gained + lost) ** 0.5:
            code = "black-box-wins" if other.black_box else "one-step-wins"
            kind = "sees no gradients" if other.black_box else "takes a single step"
            flags[code] = Flag(
                code=code,
                message=f"{other.attack}, which {kind}, broke {gained} images that this left "
                "standing. The gradients mislead, and this accuracy is too high.",
                advice="Do not quote this number. Look for rounding, clipping or saturation in "
                f"the model, and list {other.method} and mora for the worst case.",
            )
    return list(flags.values())


def _only_one_step(result: Result) -> bool:
    return result.method == ONE_STEP or result.suite == ONE_STEP
