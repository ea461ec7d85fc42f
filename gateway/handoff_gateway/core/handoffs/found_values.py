"""What one node remembers of the values that were found anywhere in a handoff."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from handoff_filters import Scanner


@dataclass(eq=False)
class FoundValues:
    """The values, which are never stored, and how far the stored parts are free of them."""

    scanner: Scanner
    generation: int = 0  # Rises whenever there are more.
    checked: dict[Hashable, int] = field(default_factory=dict)  # Each part's last generation.
    has_news: bool = False  # The values or the record have changed since the last pass began.
    is_revising: bool = False
