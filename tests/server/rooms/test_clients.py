"""Clients that know nothing of the gateway, and cannot set a header."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import asynccontextmanager

from tests.server.rooms.helpers import KEY, join, receive, text_until, url_of
from tests.support import needs
from tests.support.browser import browser_page, static_site
from tests.support.gateway import WAIT_S
from tests.support.secrets import GITHUB_MARKER

# The same code runs in Node and in a page. It speaks first, and gives what it then hears.
MEMBER = """([url, token, key]) => new Promise((resolve, reject) => {
  const room = new WebSocket(url, ["handoff.v1", `bearer.${token}`]);
  let heard = "";
  room.onopen = () => [...`mine is ${key}!`].forEach((letter) => room.send(letter));
  room.onmessage = ({ data }) => (heard += data).endsWith("!") && room.close();
  room.onclose = () => resolve(heard);
  room.onerror = () => reject(new Error("cannot join"));
})"""


async def answer(peer):
    assert await text_until(peer, "!") == f"mine is {GITHUB_MARKER}!"
    await peer.send(f"and mine {KEY[:12]}")
    await peer.send(f"{KEY[12:]}!")


@asynccontextmanager
async def program(*command):
    environment = {**os.environ, "no_proxy": "*", "PYTHONUNBUFFERED": "1"}
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment
    )
    try:
        async with asyncio.timeout(WAIT_S):
            yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def test_node(start_room):
    node = await start_room()
    peer = await join(node, "ann")
    script = f"({MEMBER})(process.argv.slice(1)).then(console.log)"
    arguments = url_of(node), await node.token("bob"), KEY
    # Node has had WebSocket since 20.10, and has needed no flag for it since 22.
    command = needs.program("node"), "--experimental-websocket", "-e", script, *arguments
    async with program(*command) as process:
        await answer(peer)
        assert await process.stdout.readline() == f"and mine {GITHUB_MARKER}!\n".encode()


async def test_browser(start_room, tmp_path):
    node = await start_room()
    peer = await join(node, "ann")
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_text("<title>A room</title>")
    async with static_site(site) as origin, browser_page() as page:
        await page.goto(f"{origin}/index.html")
        arguments = [url_of(node), await node.token("bob"), KEY]
        heard, _ = await asyncio.gather(page.evaluate(MEMBER, arguments), answer(peer))
    assert heard == f"and mine {GITHUB_MARKER}!"


async def test_python_m_websockets_gives_its_token_in_the_url(start_room):
    node = await start_room(whole_messages=True)
    peer = await join(node, "ann")
    url = url_of(node).replace("//", f"//bob:{await node.token('bob')}@")
    async with program(sys.executable, "-m", "websockets", url) as process:
        process.stdin.write(f"mine is {KEY}\n".encode())
        assert await receive(peer) == f"mine is {GITHUB_MARKER}"
        await peer.send(f"and mine {KEY}")
        await process.stdout.readuntil(f"< and mine {GITHUB_MARKER}".encode())
