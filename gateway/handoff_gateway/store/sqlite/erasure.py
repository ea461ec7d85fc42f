"""Removes stale copies of replaced rows from the database file.

`secure_delete` zeroes a row where it lies. But when SQLite moves a row between pages it can leave
a copy in the old page's unused space, and only rebuilding the database reaches that.
"""

import sqlite3
import time

# A rebuild happens in memory and holds up writes, so a larger database is left as it is.
MAX_REBUILT_BYTES = 64 << 20
_REST_FACTOR = 20  # Rebuilding takes at most a twentieth of the writer's time.


class Rebuilder:
    """Rebuilds the database after an erasure: at once, or when it has rested from the last time."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.is_due = False
        self._db = db
        self._rests_until = 0.0

    def rebuild_if_rested(self) -> None:
        if time.monotonic() >= self._rests_until:
            self.rebuild()

    def rebuild(self) -> None:
        if not self.is_due:
            return
        start = time.monotonic()
        try:
            [(size,)] = self._db.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            )
            if size <= MAX_REBUILT_BYTES:
                self._db.execute("VACUUM")
            self.is_due = False
        except sqlite3.Error:
            pass  # The disk may be full. It stays due.
        self._rests_until = start + (time.monotonic() - start) * _REST_FACTOR
