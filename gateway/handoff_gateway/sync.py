"""The SDK for scripts and notebooks: the names of `handoff_gateway`, without `await`."""

from handoff_gateway.client import (
    Cancelled,
    ChannelEnd,
    Contract,
    Cutover,
    End,
    Failed,
    GatewayError,
    HandoffError,
    Refusal,
    Refused,
    Subtask,
    SubtaskResult,
    Text,
    TimedOut,
    Unreachable,
)
from handoff_gateway.client.blocking import Agent, Handoff, Task, Tool, connect
from handoff_gateway.client.blocking_room import Message, Room

__all__ = [
    "Agent",
    "Cancelled",
    "ChannelEnd",
    "Contract",
    "Cutover",
    "End",
    "Failed",
    "GatewayError",
    "Handoff",
    "HandoffError",
    "Message",
    "Refusal",
    "Refused",
    "Room",
    "Subtask",
    "SubtaskResult",
    "Task",
    "Text",
    "TimedOut",
    "Tool",
    "Unreachable",
    "connect",
]
