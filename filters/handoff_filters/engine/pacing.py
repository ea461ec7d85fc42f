"""Lets whoever runs a long scan interrupt it, while the scanner itself stays plain blocking code.

Any loop whose length depends on the input calls `checkpoint`. That does nothing, unless the caller
has put a function in `PAUSE`. The function may wait before it returns, or raise to end the scan.
"""

from collections.abc import Callable
from contextvars import ContextVar

PAUSE: ContextVar[Callable[[], None] | None] = ContextVar("pause", default=None)


def checkpoint() -> None:
    """Other scans may run here, so whatever they share with this one must be consistent."""
    if pause := PAUSE.get():
        pause()
