"""A report is a list of sections."""

from collections.abc import Sequence
from dataclasses import dataclass

from reports.model.figure import Figure
from reports.model.table import Table


@dataclass(frozen=True)
class Section:
    """A section without tables, figures or messages is left out."""

    name: str
    """Its anchor on the page."""
    title: str
    intro: str
    items: Sequence[Table | Figure]
    messages: Sequence[str] = ()
    """Sentences that stand out above the rest."""
    bundle: Sequence[str] = ()
    """The names of the tables and figures that `<name>.tex` holds together."""
