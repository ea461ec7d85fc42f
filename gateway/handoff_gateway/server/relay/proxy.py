"""The relay's way in."""

from aiohttp import web

from handoff_gateway.server.filtering.call import Call
from handoff_gateway.server.relay.client import UpstreamClient
from handoff_gateway.server.relay.http import exchange
from handoff_gateway.server.relay.websocket import forward_websocket


async def forward(link: UpstreamClient, call: Call) -> web.StreamResponse:
    return await (forward_websocket if call.is_websocket else exchange)(link, call)
