"""The SDK. Import its names from `handoff_gateway`."""

from handoff_gateway.client.agent import Agent as Agent
from handoff_gateway.client.agent import connect as connect
from handoff_gateway.client.delegation import Subtask as Subtask
from handoff_gateway.client.delegation import SubtaskResult as SubtaskResult
from handoff_gateway.client.delegation import Tool as Tool
from handoff_gateway.client.errors import Cancelled as Cancelled
from handoff_gateway.client.errors import Failed as Failed
from handoff_gateway.client.errors import HandoffError as HandoffError
from handoff_gateway.client.errors import Refused as Refused
from handoff_gateway.client.errors import TimedOut as TimedOut
from handoff_gateway.client.errors import Unreachable as Unreachable
from handoff_gateway.client.handoff import Handoff as Handoff
from handoff_gateway.client.room import Message as Message
from handoff_gateway.client.room import Room as Room
from handoff_gateway.client.stream_events import ChannelEnd as ChannelEnd
from handoff_gateway.client.stream_events import Cutover as Cutover
from handoff_gateway.client.stream_events import End as End
from handoff_gateway.client.stream_events import Text as Text
from handoff_gateway.client.task import Task as Task
from handoff_gateway.protocol.envelope import Contract as Contract
from handoff_gateway.protocol.envelope import Refusal as Refusal
from handoff_gateway.protocol.errors import GatewayError as GatewayError
