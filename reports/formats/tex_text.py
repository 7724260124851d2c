"""Any text as ASCII that pdflatex prints as that text, whatever the document's encodings."""

import re
import unicodedata

from reports.text import one_line

# The commands for these would need fonts that a minimal TeX lacks, or draw no real character.
SPECIAL = {
    **{character: f"\\{character}" for character in "#%&{}"},
    **{character: rf"\texttt{{\char{ord(character)}}}" for character in '"$\\^_~'},
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\`{}",
    # After a row's end or a rule, these would be read as its options.
    "[": "{[}", "]": "{]}", "*": "{*}",
}  # fmt: skip
MATH = {
    "±": r"\pm", "−": "-", "×": r"\times", "≥": r"\geq", "≤": r"\leq", "∞": r"_\infty",
    "→": r"\rightarrow", "′": "'", "·": r"\cdot", "≈": r"\approx", "ε": r"\varepsilon",
    "λ": r"\lambda", "µ": r"\mu", "Λ": r"\Lambda", "↓": r"\downarrow", "≠": r"\neq",
    "†": r"\dagger", "‡": r"\ddagger", "§": r"\mathsection", "¶": r"\mathparagraph", "°": r"\circ",
    **{chr(0x2080 + digit): f"_{digit}" for digit in range(10)},
    "¹": "^1", "²": "^2", "³": "^3",
    **{c: "\\" + unicodedata.name(c).split()[-1].lower() for c in "αβγδζηθικμνξπρστυφχψω"},
    **{c: "\\" + unicodedata.name(c).split()[-1].title() for c in "ΓΔΘΞΠΣΦΨΩ"},
}  # fmt: skip
SYMBOLS = {
    "–": "textendash", "—": "textemdash",
    "…": "dots", "‘": "textquoteleft", "’": "textquoteright", "“": "textquotedblleft",
    "”": "textquotedblright", "ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe",
    "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "ı": "i",
}  # fmt: skip
ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u",
    "\u0307": ".", "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0327": "c",
}  # fmt: skip


def escape(text: str) -> str:
    escaped = "".join(SPECIAL.get(character, character) for character in one_line(text))
    return to_ascii(re.sub(r"([-',])(?=\1)", r"\1{}", escaped))  # No ligature of `--set`.


def to_ascii(source: str) -> str:
    """LaTeX source with commands for its other characters; one that has none shows its code."""
    composed = unicodedata.normalize("NFC", source)
    return re.sub(r"[^\x00-\x7f]", lambda match: _command(match[0]), composed)


def _command(character: str) -> str:
    if character == "\N{NO-BREAK SPACE}":
        return "~"
    if character in MATH:
        return rf"\ensuremath{{{MATH[character]}}}"
    if character in SYMBOLS:
        return rf"{{\{SYMBOLS[character]}}}"
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[1:] in ACCENTS:
        return rf"{{\{ACCENTS[parts[1:]]}{{{parts[0]}}}}}"
    return f"{{[U+{ord(character):04X}]}}"
