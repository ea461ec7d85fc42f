"""A room's settings as a policy for the relay's scanning, and what that scanning reports."""

import logging
from collections.abc import Callable
from dataclasses import replace

from handoff_filters import Finding
from handoff_filters.messages import Guard, Policy, Tally, custom
from handoff_gateway.config import ConfigError
from handoff_gateway.config.rooms import Room
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.observer import Observer

logger = logging.getLogger("handoff_gateway.rooms")


class Scanning:
    """What the members of a room share. Raises ConfigError for a malformed path."""

    def __init__(self, gateway: Gateway, label: str, room: Room) -> None:
        self.room = room
        self._label = label
        self._has_advised = False
        try:
            path = room.text_path
            dialect = None if path is None else custom(path, room.key_path, room.end_when)
        except ValueError as error:
            raise ConfigError(f"`{label}`: {error}") from None
        # A guard keeps a text in order to seal it, or else only to match a message that repeats it.
        is_sealed = room.on_risk == "cutover"
        kept = gateway.config.limits.stream_chars if is_sealed else room.max_message_bytes
        self._policy = Policy(
            gateway.redactor,
            on_risk=room.on_risk,
            low_findings=gateway.config.risk.low_findings,
            block_binary=room.binary == "block",
            whole_messages=room.whole_messages,
            dialect=dialect,
            max_event_bytes=room.max_message_bytes,
            max_body_bytes=kept,
        )

    def new_tally(self) -> "MemberTally":
        return MemberTally(self._advise)

    def new_guard(self, tally: Tally, new_pointer: Callable[[], str]) -> Guard:
        return Guard(replace(self._policy, tally=tally), new_pointer)

    def _advise(self) -> None:
        if not self._has_advised:
            self._has_advised = True
            logger.warning(
                "%s: messages are JSON in no known dialect, so each is scanned by itself. "
                "To catch a secret that is split across messages, set text_path.",
                self._label,
            )


class MemberTally(Tally):
    """Keeps its news until `report`, since a large message is scanned off the event loop."""

    def __init__(self, advise: Callable[[], None]) -> None:
        super().__init__()
        self._advise = advise
        self._unreported: list[Finding] = []

    def found(self, finding: Finding) -> None:
        self._unreported.append(finding)

    def unknown_json(self) -> None:
        self._advise()

    def report(self, observer: Observer) -> None:
        observer.chars += self.scanned_chars
        observer.room_cutovers += self.cutovers
        self.scanned_chars = self.cutovers = 0
        while self._unreported:
            observer.found(self._unreported.pop(), None)
