"""The scanner, and the usual ways of filtering a stream, behind one interface."""

import re
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from handoff_bench.corpus import Reply
from handoff_bench.planting import FORMATS, LONGEST_KEY
from handoff_filters import Redactor

_KEYS = re.compile("|".join(each.pattern for each in FORMATS), re.ASCII)
_MARKER = "[REDACTED]"
_RULES = f"one compiled expression for just the {len(FORMATS)} planted formats"


class Filtered(NamedTuple):
    """What a filter made of a reply, and the CPU time that it took."""

    outputs: list[str]  # What came out after each token, and then at the end.
    cpu_s: float


class Filter(NamedTuple):
    """One way of filtering a stream, as a row of the report."""

    name: str
    setup: str
    run: Callable[[Reply], Filtered]


class _Stream(Protocol):
    def feed(self, chunk: str, /) -> str: ...

    def close(self) -> str: ...


class _PerChunk:
    def feed(self, chunk: str) -> str:
        return _KEYS.sub(_MARKER, chunk)

    def close(self) -> str:
        return ""


class _SlidingWindow:
    def __init__(self) -> None:
        self._window = ""

    def feed(self, chunk: str) -> str:
        text = _KEYS.sub(_MARKER, self._window + chunk)
        self._window = text[1 - LONGEST_KEY :]
        return text[: 1 - LONGEST_KEY]

    def close(self) -> str:
        return self._window


class _WholeReply:
    def __init__(self) -> None:
        self._chunks: list[str] = []

    def feed(self, chunk: str) -> str:
        self._chunks.append(chunk)
        return ""

    def close(self) -> str:
        return _KEYS.sub(_MARKER, "".join(self._chunks))


def _timed(start: Callable[[], _Stream]) -> Callable[[Reply], Filtered]:
    def run(tokens: Reply) -> Filtered:
        began = time.thread_time()
        stream = start()
        outputs = [*map(stream.feed, tokens), stream.close()]
        return Filtered(outputs, time.thread_time() - began)

    return run


def scanner(redactor: Redactor) -> Filter:
    setup = f"all {len(redactor.rule_names)} built-in rules, with the live profile"
    return Filter("handoff-gateway", setup, _timed(redactor.stream))


PEERS = (
    Filter("per-chunk matching", f"{_RULES}, on each token alone", _timed(_PerChunk)),
    Filter(
        "sliding window",
        f"{_RULES}; holds {LONGEST_KEY - 1} characters, the fewest that hide the longest key",
        _timed(_SlidingWindow),
    ),
    Filter("whole-reply buffering", f"{_RULES}, once, at the end", _timed(_WholeReply)),
)
