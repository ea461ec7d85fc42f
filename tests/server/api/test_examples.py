import asyncio
import os
import sys
from pathlib import Path

from tests.server.api.clients import client
from tests.support import needs
from tests.support.browser import browser_page, static_site

EXAMPLES = Path(__file__).parents[3] / "examples"


FOLLOW = """url => {
  window.frames_ = [];
  window.source = new EventSource(url);
  source.onmessage = ({ data }) => frames_.push(JSON.parse(data));
}"""


async def test_event_source_resumes_across_a_restart_and_stops_at_the_outcome(start_gateway):
    async with static_site(EXAMPLES / "pairing") as origin, browser_page() as page:
        node = await start_gateway(server={"open": True, "allow_origins": [origin]})
        caller = await client(node, "researcher")
        await caller.open()
        await caller.do("chunk", text="one")
        await page.goto(f"{origin}/index.html")
        await page.evaluate(
            FOLLOW, f"{node.url}/v1/handoffs/h1/events?agent=researcher&stream=request"
        )
        await page.wait_for_function("frames_.length")
        await node.restart()
        await caller.do("cancel")
        await page.wait_for_function("source.readyState === EventSource.CLOSED")
        kinds = await page.evaluate("frames_.map(frame => frame.code ?? frame.type)")
        assert kinds == ["chunk", "draining", "outcome"]


async def run_first_block(node, page, language, *command):
    """Run a docs page's first block of code against `node`, and give its output."""
    text = (EXAMPLES.parent / "docs" / page).read_text()
    code = text.partition(f"```{language}\n")[2].partition("```")[0]
    process = await asyncio.create_subprocess_exec(
        *(*command, "-c", code.replace("http://127.0.0.1:8765", node.url)),
        stdout=asyncio.subprocess.PIPE,
        env={**os.environ, "no_proxy": "127.0.0.1"},
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0
    return output


async def test_the_curl_session_in_the_docs(start_gateway):
    needs.program("curl")
    node = await start_gateway(server={"open": True})
    output = await run_first_block(node, "http.md", "sh", needs.program("sh"), "-e")
    assert output.count('"state":"completed"') == 2
    assert "password=[REDACTED:" in output
    assert '"text":"A draft"' in output
    assert '"error"' not in output


async def test_the_blocking_script_in_the_docs(start_gateway):
    node = await start_gateway(server={"open": True})
    output = await run_first_block(node, "other-clients.md", "python", sys.executable)
    assert output == "HELLO WORLD (done)\n"
