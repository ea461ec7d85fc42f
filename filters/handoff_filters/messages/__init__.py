"""Scanning of the bodies and events of any protocol, with no I/O.

A *guard* scans one direction of one exchange, as its *policy* says. A *message* is one SSE event,
line or WebSocket message; an *event filter* takes them one at a time, and feeds the guard the texts
that the *dialect* names. Each open text is a *flow*, and all other fields are whole *values*. A
*body* splits a stream of bytes into messages, as its *kind* says, and a *document* is a body that
is there in full. A *history* is what a request repeats of earlier ones, and a *cut* is a reply
that was cut over to the blackboard. The gateway imports from here, and not from the modules below.
"""

from handoff_filters.dialects import exemptions
from handoff_filters.dialects.agents import MCP
from handoff_filters.dialects.catalog import UNKNOWN, custom
from handoff_filters.dialects.paths import get
from handoff_filters.dialects.reading import read_event
from handoff_filters.dialects.spec import Dialect, Message, Problem, StreamAborted, common_error
from handoff_filters.messages.bodies import Body, Unscanned, body_for
from handoff_filters.messages.carriers import BINARY, socket_io
from handoff_filters.messages.codec import dumps, loads_or_none
from handoff_filters.messages.documents import redact_document
from handoff_filters.messages.events import EventFilter, Rewrite
from handoff_filters.messages.guard import Cut, Guard, Policy, ScanObserver
from handoff_filters.messages.media import MediaType
from handoff_filters.messages.restoring import Memory, Trip
from handoff_filters.messages.signed import SignedTexts
from handoff_filters.messages.sockets import SocketFilter, is_utf8
from handoff_filters.messages.values import Values

__all__ = [
    "BINARY",
    "MCP",
    "UNKNOWN",
    "Body",
    "Cut",
    "Dialect",
    "EventFilter",
    "Guard",
    "MediaType",
    "Memory",
    "Message",
    "Policy",
    "Problem",
    "Rewrite",
    "ScanObserver",
    "SignedTexts",
    "SocketFilter",
    "StreamAborted",
    "Trip",
    "Unscanned",
    "Values",
    "body_for",
    "common_error",
    "custom",
    "dumps",
    "exemptions",
    "get",
    "is_utf8",
    "loads_or_none",
    "read_event",
    "redact_document",
    "socket_io",
]
