"""Joining by position: the strings at one path in successive messages are scanned as one text.

This needs no table, so it covers protocols that nobody described. A *position* is a path, and a
*part* is one string at it. The *fields* beside a part may be *ids*, which tell interleaved *texts*
apart. A message whose parts are undecided is a *draft*, and waits in a *backlog* with all that
follow it. A *template* is the fast path for messages that look like earlier ones.

What stays true:
- No message is made, merged, dropped or reordered, and a clean one passes byte for byte.
- Each string is also scanned by itself, so a whole secret is hidden whatever came before it.
- No message waits longer than `join_ms`, and a text keeps its place when a wait runs out.
"""

from handoff_filters.messages.joining.backlog import Backlog
from handoff_filters.messages.joining.joiner import Draft, Joiner

__all__ = ["Backlog", "Draft", "Joiner"]
