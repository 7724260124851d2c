"""Members that differ only in their seeds."""

from dataclasses import dataclass

from defenses.contract import Defense


@dataclass(frozen=True)
class Vanilla(Defense):
    """Independent members, trained normally."""

    def depends_on_size(self) -> bool:
        return False
