"""How budgets, settings and names are written and sorted, in every format."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from reports.records.sealed import digest

NORMS = {"linf": "L∞", "l2": "L2", "l1": "L1", "l0": "L0"}


def legible(text: str) -> str:
    """Text that can be encoded. Python keeps the bytes of a file's name that are not UTF-8 as
    surrogates; they are read as Latin-1."""
    return re.sub(r"[\ud800-\udfff]", lambda match: chr(ord(match[0]) & 0xFF), text)


def one_line(text: str) -> str:
    """Users' text without line breaks or a terminal's control codes."""
    if text.isprintable():
        return text
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", legible(text))


def budget(eps: float) -> str:
    """0.01 as it is, 0.03137… as 8/255, and 0.00098… as 0.25/255."""
    levels = round(eps * 255, 2)
    if round(eps, 4) != eps and levels and abs(eps * 255 - levels) < 1e-6:
        return f"{levels:g}/255"
    return f"{eps:g}"


def budget_in(norm: str | None, eps: float) -> str:
    """As in `0.01` for L∞, which goes without saying, or `0.5 L2`."""
    return budget(eps) if norm in (None, "linf") else f"{budget(eps)} {NORMS[str(norm)]}"


def natural(text: str) -> list[str | float]:
    """A sort key under which 0.4 comes before 1.6, and 3 members before 20."""
    parts = re.split(r"(\d+\.?\d*(?:e-?\d+)?)", text)
    return [float(part) if place % 2 else part for place, part in enumerate(parts)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def flattened(settings: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Each setting as `key=value`, by its dotted key."""
    flat: dict[str, str] = {}
    for name, value in sorted(settings.items()):
        key = prefix + name
        if isinstance(value, dict):
            flat |= flattened(value, f"{key}.")
        else:
            shown = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            flat[key] = f"{key}={shown}"
    return flat


def assignments(settings: Mapping[str, object], separator: str = ", ") -> str:
    return separator.join(flattened(settings).values())


def differing(facts: Sequence[Mapping[str, str]]) -> list[list[str]]:
    """For each of several things, those of its facts that are not shared by all."""
    shared = set.intersection(*(set(each.items()) for each in facts))
    return [[fact for key, fact in each.items() if (key, fact) not in shared] for each in facts]


def file_names(wishes: Sequence[str], identities: Sequence[object]) -> list[str]:
    """Names that are safe in a path and in `\\input`. Rivals for one name all get a suffix,
    so that a name never passes silently from one table to another."""
    names = [slug(wish) for wish in wishes]
    taken = Counter(names)
    return [
        name if taken[name] == 1 else f"{name}-{digest(identity)[:6]}"
        for name, identity in zip(names, identities, strict=True)
    ]


def slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "-", plain.lower())[:80].strip("-") or "data"
