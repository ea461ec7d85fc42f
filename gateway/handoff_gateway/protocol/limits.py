"""The bounds that a gateway enforces, and announces in `hello`."""

from typing import Annotated

from msgspec import Meta, Struct

from handoff_gateway.protocol.envelope import Positive, Seconds

_MIB = 1 << 20


class Limits(Struct, frozen=True, kw_only=True):
    frame_bytes: Positive = 8 * _MIB
    envelope_bytes: Positive = _MIB
    stream_chars: Positive = 64 * _MIB
    channels: Positive = 1024
    json_depth: Annotated[int, Meta(ge=4, le=96)] = 64  # The scanner itself stops at 100.
    delegation_depth: Positive = 8
    open_handoffs_per_agent: Positive = 200_000
    connections_per_agent: Positive = 16_384
    requests_per_second_per_agent: Positive = 10_000
    unauthenticated_connections: Positive = 2048
    buffered_bytes_per_agent: Positive = 256 * _MIB
    buffered_bytes: Positive = 1024 * _MIB
    thread_turns: Positive = 20
    turns: Positive = 500
    watchers: Positive = 256
    authenticate_s: Seconds = 20.0
    grace_s: Seconds = 30.0
    heartbeat_s: Seconds = 20.0
