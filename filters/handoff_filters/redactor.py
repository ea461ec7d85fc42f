"""The library's front door."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from handoff_filters.engine.channel import Channel
from handoff_filters.engine.findings import Scanned, render
from handoff_filters.engine.known import KnownValues
from handoff_filters.engine.ruleset import RuleSet, RuleSource
from handoff_filters.engine.scanner import Scanner
from handoff_filters.stream import ByteStream, Stream

PROFILES = ("live", "strict")


class Redactor:
    """The built-in rules plus those in the `rules` files, and a profile.

    Immutable: share one between streams and threads. Raises RuleError for a bad rule file.
    """

    __slots__ = ("_profile", "_source")

    def __init__(self, profile: str = "live", rules: Iterable[str | os.PathLike[str]] = ()) -> None:
        if profile not in PROFILES:
            raise ValueError(f"unknown profile {profile!r}: use 'live' or 'strict'")
        if isinstance(rules, str):
            raise TypeError("rules is a list of paths, not one path")
        self._profile = profile
        self._source = RuleSource.read(rules)

    def __repr__(self) -> str:
        return f"<Redactor {self._profile}, rules {self.version}>"

    @property
    def profile(self) -> str:
        return self._profile

    @property
    def version(self) -> str:
        """A short hash that changes whenever the rules do."""
        return self._source.version

    @property
    def rule_names(self) -> tuple[str, ...]:
        return tuple(rule.name for rule in self._source.rules.rules)

    @property
    def rule_set(self) -> RuleSet:
        """For this project's own tools; not a stable interface."""
        return self._source.rules

    def guarding(self, value: str) -> "Redactor":
        """A copy that also hides one long ASCII value. For this project's own use."""
        twin = Redactor(self._profile)
        twin._source = self._source.guarding(value)
        return twin

    def snapshot(self) -> Mapping[str, Any] | None:
        """Plain data from which `restored` builds these rules. For this project's own use."""
        return self._source.snapshot()

    def restored(self, snapshot: Mapping[str, Any] | None) -> "Redactor":
        twin = Redactor(self._profile)
        twin._source = self._source.restored(snapshot)
        return twin

    def adopt(self, scanner: Scanner) -> Scanner:
        """A fork of `scanner` that has these rules. For this project's own use."""
        twin = scanner.fork()
        twin._source = self._source
        return twin

    def scanner(
        self,
        values: Iterable[str] = (),
        guarded: Iterable[str] = (),
        strict: bool = False,
        max_channels: int = 256,
    ) -> Scanner:
        """Start scanning one conversation.

        `values` are secrets that the sender knows. `guarded` are secrets that it must not learn:
        whole words are held, so that timing tells nothing about them.
        """
        strict = strict or self._profile == "strict"
        return Scanner(self._source, values, guarded, strict, max_channels)

    def stream(self, values: Iterable[str] = ()) -> Stream:
        """Start redacting one stream of text."""
        return Stream(self.scanner(values))

    def byte_stream(self, values: Iterable[str] = ()) -> ByteStream:
        """Start redacting one stream of bytes."""
        return ByteStream(self.scanner(values))

    def redact(self, text: str) -> Scanned:
        """Redact a text, exactly as a stream would."""
        rules, strict = self._source.rules, self._profile == "strict"
        return render(Channel("", rules, KnownValues(), strict).feed(text, final=True))

    def redact_json(self, value: Any) -> Any:
        """Return a redacted copy of parsed JSON, scanned with the strict profile."""
        return self.scanner().redact_json(value)
