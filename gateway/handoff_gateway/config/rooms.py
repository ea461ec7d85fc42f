"""The `[rooms.NAME]` tables of the config file."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta

from handoff_gateway.config.routes import Section
from handoff_gateway.protocol.envelope import OPERATOR, Positive

_MIB = 1 << 20


class Room(Section, frozen=True, kw_only=True):
    """Who may join a room, and how its messages are scanned."""

    # Globs of agents' names. A listener receives, and may not send.
    members: Annotated[tuple[str, ...], Meta(min_length=1)]
    listeners: tuple[str, ...] = ()
    history: bool = True  # Keep the last messages, but no raw frames, for those who join late.
    whole_messages: bool = False
    join_ms: Annotated[int, Meta(ge=0, le=60_000)] = 250
    on_risk: Literal["redact", "cutover", "block"] = "redact"
    binary: Literal["pass", "block"] = "pass"
    text_path: str | None = None
    key_path: str | None = None
    end_when: str | None = None
    # Redis drops a subscriber that is 32 MiB behind, so a message stays well under that.
    max_message_bytes: Annotated[int, Meta(ge=1, le=16 * _MIB)] = _MIB
    max_backlog_bytes: Positive = 4 * _MIB

    def __post_init__(self) -> None:
        if self.text_path is None and (self.key_path or self.end_when):
            raise ValueError("`key_path` and `end_when` need a `text_path`")

    def may_send(self, agent: str) -> bool:
        return agent == OPERATOR or any(fnmatchcase(agent, glob) for glob in self.members)

    def admits(self, agent: str) -> bool:
        return self.may_send(agent) or any(fnmatchcase(agent, glob) for glob in self.listeners)
