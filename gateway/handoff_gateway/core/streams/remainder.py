"""The rest of a value whose start hindsight has hidden at the end of an open log.

No later scan could recognise it behind the marker, so the writer drops it as it comes.
"""

from handoff_filters import Scanner
from handoff_filters.engine import MAX_LEARNED_LENGTH


class Remainder:
    """Follows one channel's text for as long as it continues the value."""

    def __init__(self, scanner: Scanner, written: str) -> None:
        self._scanner = scanner
        self._written = written[-MAX_LEARNED_LENGTH:]

    def length_in(self, text: str) -> int:
        """How much of the channel's next text belongs to the value."""
        start, joined = len(self._written), self._written + text[:MAX_LEARNED_LENGTH]
        _, findings = self._scanner.fork().hindsight({"": [joined]})
        self._written = joined[-MAX_LEARNED_LENGTH:]
        return next((it.end - start for it in findings if it.start < start < it.end), 0)
