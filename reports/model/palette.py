"""One colour and one marker for each defense, in every figure and table."""

import colorsys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

LEAST_LUMINANCE_ON_DARK = 0.26
MARKERS = "os^vDPX*<>ph"
"""By matplotlib's names; the page draws the same shapes."""


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str
    hollow: bool = False
    """A variant has its defense's marker, hollow, in a colour of its own and on a dashed line."""


# Mostly from the colour-blind-safe schemes of Okabe and Ito, and of Paul Tol, darkened to a
# contrast of over 3:1 with white. Colours that look alike have different markers.
BUILT_IN = {
    "vanilla": Style("#777777", "o"),
    "fdt-random": Style("#2489C4", "^"),
    "fdt-target": Style("#00966D", "v"),
    "fdt-hybrid": Style("#0072B2", "D"),
    "fdt-released": Style("#332288", "p"),
    "adp": Style("#B07A00", "s"),
    "gal": Style("#C4659A", "P"),
    "dverge": Style("#D55E00", "X"),
    "trs": Style("#882255", "<"),
    "pgd-at": Style("#000000", "*"),
    "n-fgsm": Style("#117733", "h"),
    "gaussian-noise": Style("#87872B", ">"),
    "trades": Style("#CC3311", "o"),
    "hat": Style("#8844CC", "^"),
    "adp-at": Style("#225555", "s"),
    "dverge-at": Style("#359183", "X"),
    "igat": Style("#663333", "v"),
}
OTHER_COLOURS = (
    *("#EE3377", "#228833", "#E0600F", "#AA4499", "#1190C0"),
    *("#997700", "#CC6677", "#004488", "#589300", "#8B78D8"),
)


@cache
def on_dark(colour: str) -> str:
    """The same hue, as light as it takes to stand out on the dark page."""
    hue, lightness, saturation = colorsys.rgb_to_hls(*(c / 255 for c in bytes.fromhex(colour[1:])))
    lightness = 1 - lightness if lightness < 0.1 else lightness
    while True:
        shares = colorsys.hls_to_rgb(hue, lightness, saturation)
        linear = [((share + 0.055) / 1.055) ** 2.4 for share in shares]
        if 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] >= LEAST_LUMINANCE_ON_DARK:
            return "#" + bytes(round(255 * share) for share in shares).hex()
        lightness += 0.02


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
