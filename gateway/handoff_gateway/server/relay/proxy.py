"""The relay's way in."""

from aiohttp import web

from handoff_gateway.server.relay.call import Call
from handoff_gateway.server.relay.exchange import exchange
from handoff_gateway.server.relay.link import Link
from handoff_gateway.server.relay.tunnel import tunnel


async def forward(link: Link, call: Call) -> web.StreamResponse:
    return await (tunnel if call.is_websocket else exchange)(link, call)
