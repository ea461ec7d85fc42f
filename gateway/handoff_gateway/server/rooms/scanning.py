"""A room's settings as a policy for the relay's scanning."""

import logging

from handoff_filters import Redactor
from handoff_filters.messages import Policy, custom
from handoff_gateway.config import Config, ConfigError
from handoff_gateway.config.rooms import Room
from handoff_gateway.core.observer import Observer
from handoff_gateway.server.filtering.call import advice

logger = logging.getLogger("handoff_gateway.rooms")


class Scanning:
    """What the members of a room share. Raises ConfigError for a malformed path."""

    def __init__(
        self, config: Config, redactor: Redactor, observer: Observer, label: str, room: Room
    ) -> None:
        self.room = room
        try:
            path = room.text_path
            dialect = None if path is None else custom(path, room.key_path, room.end_when)
        except ValueError as error:
            raise ConfigError(f"`{label}`: {error}") from None
        # A guard keeps a text in order to seal it, or else only to match a message that repeats it.
        is_sealed = room.on_risk == "cutover"
        kept = config.limits.stream_chars if is_sealed else room.max_message_bytes
        self.policy = Policy(
            redactor,
            observer,
            on_risk=room.on_risk,
            low_findings=config.risk.low_findings,
            block_binary=room.binary == "block",
            whole_messages=room.whole_messages,
            dialect=dialect,
            max_event_bytes=room.max_message_bytes,
            max_body_bytes=kept,
            on_unknown_json=advice(logger, f"{label}: messages"),
        )
