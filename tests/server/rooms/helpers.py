import asyncio

from websockets.exceptions import ConnectionClosed

from tests.support.gateway import WAIT_S
from tests.support.secrets import github_token

KEY = github_token(3)


def url_of(node, room="team"):
    return f"{node.url.replace('http', 'ws', 1)}/v1/rooms/{room}"


async def join(node, agent, room="team", **options):
    return (await node.wire(agent, f"/v1/rooms/{room}", **options)).socket


async def receive(socket):
    async with asyncio.timeout(WAIT_S):
        return await socket.recv()


async def text_until(socket, ending):
    text = ""
    while not text.endswith(ending):
        text += await receive(socket)
    return text


async def until_closed(socket):
    """The remaining messages, and the close code."""
    messages = []
    try:
        while True:
            messages.append(await receive(socket))
    except ConnectionClosed:
        return messages, socket.close_code
