"""The warning for a weak attack that beats a strong one."""

from collections.abc import Sequence

from reports.records import BROKEN, SURVIVED, Flag, Result

ONE_STEP = "fgsm"
# A lead of this many standard deviations in a sign test arises by luck about once in 200.
CLEAR_LEAD = 2.5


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
