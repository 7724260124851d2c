"""Names as people type them: any case, with `_`, `-` or neither."""

import difflib
from collections.abc import Iterable

from bench.errors import InputError

MOST_LISTED = 100


def fold(name: str) -> str:
    return name.strip().casefold().replace("_", "").replace("-", "")


def find(name: str, known: Iterable[str]) -> str | None:
    alike = [candidate for candidate in known if fold(candidate) == fold(name)]
    return name if name in alike else next(iter(alike), None)


def match(name: str, known: Iterable[str], kind: str) -> str:
    """Return the known spelling of `name`, or refuse it with a suggestion."""
    choices = list(known)
    if (found := find(name, choices)) is not None:
        return found
    spellings = {fold(choice): choice for choice in choices}
    close = difflib.get_close_matches(fold(name), spellings, n=1)
    suggestion = f" Did you mean '{spellings[close[0]]}'?" if close else ""
    listing = f" Choose from: {', '.join(choices)}." if choices else " There are none."
    if len(choices) > MOST_LISTED:
        listing = ""
    raise InputError(f"Unknown {kind} '{name}'.{suggestion}{listing}")
