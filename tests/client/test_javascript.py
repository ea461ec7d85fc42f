"""The JavaScript client as it is served, and in a browser. `scenarios/` tests what it does."""

import asyncio
import json
import os
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from handoff_gateway import __version__
from tests.support import needs
from tests.support.browser import browser_page, static_site
from tests.support.secrets import GITHUB_MARKER, github_token

ROOT = Path(__file__).parents[2]
PACKAGE, PAIRING = ROOT / "gateway/handoff_gateway/js", ROOT / "examples/pairing"


@asynccontextmanager
async def running(gateway, *command):
    environment = {**os.environ, "HANDOFF_URL": gateway.url}
    process = await asyncio.create_subprocess_exec(
        *command, env=environment, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def output_of(process):
    output, _ = await process.communicate()
    assert process.returncode == 0
    return output.decode().splitlines()


def test_the_package_has_the_projects_version():
    assert json.loads((PACKAGE / "package.json").read_text())["version"] == __version__


@pytest.mark.parametrize(
    ("name", "kind"), [("client.js", "text/javascript"), ("client.d.ts", "text/plain")]
)
async def test_any_page_may_load_the_files(gateway, name, kind):
    response = await (await gateway.http()).get(f"/v1/{name}", headers={"Origin": "https://a.test"})
    assert (response.content_type, response.headers["Access-Control-Allow-Origin"]) == (kind, "*")
    assert await response.read() == (PACKAGE / name).read_bytes()


async def test_a_python_planner_and_a_node_coder_pair_while_a_page_watches(start_gateway):
    node = needs.program("node"), "--experimental-websocket"
    async with static_site(PAIRING) as origin, browser_page() as page:
        gateway = await start_gateway(server={"open": True, "allow_origins": [origin]})
        async with running(gateway, sys.executable, PAIRING / "planner.py") as planner:
            query = (await planner.stdout.readline()).decode().strip().partition("?")[2]
            await page.goto(f"{origin}/index.html?{query}")
            await page.get_by_text("Add an email column").wait_for()  # The rest is seen live.
            async with running(gateway, *node, PAIRING / "coder.mjs") as coder:
                heard, told = await output_of(planner), await output_of(coder)
        await page.get_by_text("Completed").wait_for()
        shown = await page.locator("li").all_text_contents()

    assert told[-1] == "planner, interrupting: No, keep the data. Alter the table."
    assert re.fullmatch(r"coder: I will drop.* \[interrupted\]", heard[1])
    assert heard[2:] == [
        f"coder: Understood. I log in with {GITHUB_MARKER} and alter the table. [cut over]",
        "coder: The column is there, and no row was lost. [live]",
        "{'database': 'Staging.', 'altered': ['users']}",
    ]
    assert shown == [
        "planner: Add an email column to the users table.",
        "coder: Which database should I use?",
        "planner: Staging.",
        heard[1],
        "planner: No, keep the data. Alter the table.",
        heard[2].removesuffix(" [cut over]").replace("ghp_", "ghp_[cut over]"),
        "coder: The column is there, and no row was lost.",
    ]


SERVE = """async ([url, token]) => {
  const { connect } = await import(`${url}/v1/client.js`);
  const agent = await connect(url, { token });
  const room = await agent.room("team");
  await room.say(new Response("From a stream").body.pipeThrough(new TextDecoderStream()));
  agent.serve(async (task) => {
    for await (const turn of task.turns()) await task.say(turn);
  });
  return connect(url, { token: "wrong" }).catch((error) => error.message);
}"""


async def test_a_page_of_any_origin_serves_with_a_token_across_a_restart(start_gateway):
    async with static_site(PAIRING) as origin, browser_page() as page:
        gateway = await start_gateway(rooms={"team": {"members": ["*"]}})
        await page.goto(f"{origin}/index.html")
        refusal = await page.evaluate(SERVE, [gateway.url, await gateway.token("echo")])
        assert "refuses the token or this page's origin" in refusal
        planner = await gateway.agent("planner")
        async with planner.room("team", history=1) as room:
            assert await (await anext(aiter(room))).read() == "From a stream"
        talk = await planner.hand_off("echo", "Repeat", conversation=True)
        assert await talk.ask(f"Use {github_token()} 😀") == f"Use {GITHUB_MARKER} 😀"
        await gateway.restart()
        assert await talk.ask("Still there?") == "Still there?"
        await talk.end()
        assert await talk.result() is None
