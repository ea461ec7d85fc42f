"""Adding up the numbers of a gateway's workers, through one small file each.

A sum is made of files alone, and a file's numbers only rise, so no counter falls when one scrape
reaches another worker than the last. A dead worker's file stays for the same reason.
"""

import logging
from pathlib import Path

import msgspec

from handoff_gateway.server.telemetry.totals import Totals

logger = logging.getLogger("handoff_gateway")


class Workers:
    def __init__(self, folder: Path, node: str) -> None:
        self._folder = folder
        self._own = folder / f"{node}.totals"
        self._is_failing = False

    def share(self, totals: Totals) -> None:
        draft = self._own.with_suffix(".draft")
        try:
            draft.write_bytes(msgspec.msgpack.encode(totals))
            draft.replace(self._own)
        except OSError as error:
            if not self._is_failing:
                logger.warning("this worker's metrics cannot be shared: %s", error.strerror)
            self._is_failing = True
        else:
            self._is_failing = False

    def totals(self) -> Totals:
        return Totals.of(
            msgspec.msgpack.decode(path.read_bytes(), type=Totals)
            for path in self._folder.glob("*.totals")
        )
