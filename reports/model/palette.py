"""One colour and one marker for each defense, in every figure and table."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

MARKERS = "os^vDPX*<>ph"
"""By matplotlib's names; the page draws the same shapes."""


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str
    hollow: bool = False
    """A variant has its defense's marker, hollow, in a colour of its own and on a dashed line."""


# Mostly from the colour-blind-safe schemes of Okabe and Ito, and of Paul Tol. So many colours are
# more than anyone tells apart with ease, so those that look alike have different markers.
BUILT_IN = {
    "vanilla": Style("#777777", "o"),
    "fdt-random": Style("#56B4E9", "^"),
    "fdt-target": Style("#009E73", "v"),
    "fdt-hybrid": Style("#0072B2", "D"),
    "fdt-released": Style("#332288", "p"),
    "adp": Style("#E69F00", "s"),
    "gal": Style("#CC79A7", "P"),
    "dverge": Style("#D55E00", "X"),
    "trs": Style("#882255", "<"),
    "pgd-at": Style("#000000", "*"),
    "n-fgsm": Style("#117733", "h"),
    "gaussian-noise": Style("#999933", ">"),
    "trades": Style("#CC3311", "o"),
    "hat": Style("#8844CC", "^"),
    "adp-at": Style("#225555", "s"),
    "dverge-at": Style("#44AA99", "X"),
    "igat": Style("#663333", "v"),
}
OTHER_COLOURS = (
    *("#EE3377", "#228833", "#EE7733", "#AA4499", "#33BBEE"),
    *("#997700", "#CC6677", "#004488", "#66AA00", "#9988DD"),
)


def style_of(name: str) -> Style:
    """A stranger's style follows from its name alone, so that it is the same in every report."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    number = zlib.crc32(name.encode(errors="replace"))
    return Style(OTHER_COLOURS[number % len(OTHER_COLOURS)], MARKERS[number // 10 % len(MARKERS)])


def distinct(defenses: Sequence[str]) -> list[Style]:
    """A style for each series, given its defense. The first of a defense has the defense's own."""
    styles: list[Style] = []
    for place, defense in enumerate(defenses):
        style = style_of(defense)
        if style in styles:
            alike = [
                replace(style, colour=c, hollow=defense in defenses[:place]) for c in OTHER_COLOURS
            ]
            alike.sort(key=lambda each: sum(each.colour == other.colour for other in styles))
            others = [Style(c, marker, hollow=True) for marker in MARKERS for c in OTHER_COLOURS]
            style = next((each for each in (*alike, *others) if each not in styles), style)
        styles.append(style)
    return styles
