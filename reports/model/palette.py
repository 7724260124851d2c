"""One colour and one marker for each defense, in every figure and table."""

import zlib
from dataclasses import dataclass

# matplotlib's markers, and the characters that stand for them on the page.
GLYPHS = {
    "o": "●", "s": "■", "^": "▲", "v": "▼", "D": "◆", "P": "✚", "X": "✖", "*": "★",
    "<": "◀", ">": "▶", "p": "⬟", "h": "⬢", "d": "⧫", "H": "⬣",
    r"$\clubsuit$": "♣", r"$\spadesuit$": "♠", r"$\heartsuit$": "♡",
}  # fmt: skip


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str

    @property
    def glyph(self) -> str:
        return GLYPHS[self.marker]

    def variant(self, number: int) -> "Style":
        """The same colour with a later marker, for another series of one defense."""
        markers = list(GLYPHS)
        return Style(self.colour, markers[(markers.index(self.marker) + number) % len(markers)])


# From the colour-blind-safe schemes of Okabe and Ito, and of Paul Tol. These colours are more
# than anyone tells apart with ease, so each has a marker too.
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
    "trades": Style("#AA4499", "d"),
    "hat": Style("#EE3377", "H"),
    "adp-at": Style("#997700", r"$\spadesuit$"),
    "dverge-at": Style("#663333", r"$\clubsuit$"),
    "igat": Style("#44AA99", r"$\heartsuit$"),
    "gaussian-noise": Style("#999933", ">"),
}
OTHER_COLOURS = ("#AA4499", "#117733", "#EE3377", "#44AA99", "#663333", "#997700", "#6699CC")


def style_of(name: str) -> Style:
    """A stranger's style follows from its name alone, so that it is the same in every report."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    number = zlib.crc32(name.encode())
    return Style(OTHER_COLOURS[number % len(OTHER_COLOURS)], "o").variant(number)
