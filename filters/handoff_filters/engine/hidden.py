"""The value behind a finding, for the few parts that need it: handles, loans and fingerprints."""

from collections.abc import Callable
from typing import NoReturn
from urllib.parse import unquote

from handoff_filters.engine.escapes import resolve
from handoff_filters.rules.rule import ESCAPED_QUOTES

MAX_KEPT_LENGTH = 16384  # Characters that are kept: twice an 8192-bit private key.

_PLAIN_QUOTES = str.maketrans(dict.fromkeys(ESCAPED_QUOTES, '"'))


def unescape(text: str) -> str:
    """One spelling for a value, however it was escaped for JSON, a URL or a terminal."""
    return resolve(unquote(text)).translate(_PLAIN_QUOTES)


class HiddenValue:
    """A hidden value. It grows while a stream is inside it, and cannot be printed or pickled."""

    __slots__ = (
        "_on_end",
        "decode",
        "has_ended",
        "is_truncated",
        "known_as",
        "prefix",
        "raw",
        "undecided",
    )

    def __init__(
        self, prefix: str = "", known_as: str = "", decode: Callable[[str], str] | None = None
    ) -> None:
        self.raw = ""  # The input that the stand-in replaces, with its escapes.
        self.prefix = prefix  # The credential's public start, such as `ghp_`.
        self.known_as = known_as  # The known value of which `raw` is a spelling, or a part.
        self.decode = decode  # If `raw` is base64 or hex.
        self.has_ended = False
        self.undecided = ""  # Until then: the input after `raw`, which may be more of the value.
        self.is_truncated = False  # The value is longer than `raw`.
        self._on_end: tuple[Callable[[HiddenValue], object], ...] = ()

    def __repr__(self) -> str:
        return "HiddenValue(...)"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a secret cannot be pickled")

    @property
    def is_whole(self) -> bool:
        return self.has_ended and not self.is_truncated

    @property
    def value(self) -> str:
        """The hidden part, unescaped or decoded. After a decoded one, more text may follow."""
        if self.known_as:
            return self.known_as
        return self.decode(resolve(self.raw)) if self.decode else unescape(self.raw)

    @property
    def credential(self) -> str:
        """The credential as its vendor issued it."""
        return self.prefix + self.value

    def when_ended(self, callback: Callable[["HiddenValue"], object]) -> None:
        """Call back now, or when the value ends. An aborted stream never ends its value."""
        if self.has_ended:
            callback(self)
        else:
            self._on_end += (callback,)

    def extend(self, text: str) -> None:
        room = MAX_KEPT_LENGTH - len(self.raw)
        self.raw += text[:room]
        self.is_truncated |= len(text) > room

    def end(self) -> None:
        self.has_ended, self.undecided = True, ""
        callbacks, self._on_end = self._on_end, ()
        for callback in callbacks:
            callback(self)
