"""A report is a list of sections."""

from collections.abc import Sequence
from dataclasses import dataclass

from reports.model.figure import Figure
from reports.model.table import Table

BEST, TRUST, PAPER = "Which is best?", "Can I trust it?", "For your paper"
THREATS = "Threats"


@dataclass(frozen=True)
class Section:
    """Empty tables and figures are left out, and so is a section that has nothing to say."""

    name: str
    """The section's anchor on the page."""
    title: str
    intro: str
    items: Sequence[Table | Figure]
    messages: Sequence[str] = ()
    """Sentences that stand out above the rest."""
    bundle: Sequence[str] = ()
    """The names of the tables and figures that `<name>.tex` holds together."""
    view: str = ""
    """The tab of the page that it shares with other sections; by default it has its own."""
    otherwise: str = ""
    """The message for when there is no table or figure to show."""
