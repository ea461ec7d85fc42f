"""Log lines on standard error: for a person to read, or one JSON object each."""

import logging
import sys
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import orjson


class LogStyle(NamedTuple):
    """The level and format of a process's log."""

    level: str = "info"
    format: Literal["text", "json"] = "text"

    def apply(self) -> None:
        handler = logging.StreamHandler()
        handler.setFormatter(_Json() if self.format == "json" else _Text())
        level = logging.getLevelNamesMapping()[self.level.upper()]
        # Libraries stay at `warning`: below it they log the requests and frames that they carry.
        logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
        logging.getLogger("handoff_gateway").setLevel(level)

    def announce(self, url: str) -> None:
        """Scripts wait for this line, so it is written at every level."""
        line = f"Listening on {url}"
        if self.format == "json":
            record = logging.LogRecord("handoff_gateway", logging.INFO, "", 0, line, None, None)
            line = _Json().format(record)
        print(line, file=sys.stderr, flush=True)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return f"{time} {record.levelname:<7} {_message(record)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": _message(record).encode(errors="replace").decode(),
        }
        return orjson.dumps(line).decode()


def _message(record: logging.LogRecord) -> str:
    """An exception is named and never quoted, since its text may hold what was being handled."""
    error = record.exc_info[1] if record.exc_info else None
    return record.getMessage() + (f": {type(error).__name__}" if error else "")
