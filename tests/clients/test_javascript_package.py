"""The JavaScript client as npm packs and installs it, and as TypeScript sees it."""

import json
import re
import shutil

import pytest

from tests.support import needs
from tests.support.programs import CLIENTS, node_package

ROOT = CLIENTS.parents[1]


@pytest.fixture
async def url(sandbox, start_gateway):
    """An open gateway's, with the package installed in the sandbox."""
    npm = needs.program("npm"), "--silent", "--no-audit", "--no-update-notifier"
    packed = await sandbox.run(*npm, "pack", ROOT / "gateway/handoff_gateway/js")
    await sandbox.run(*npm, "install", "--prefix", ".", f"./{packed.strip()}")
    return (await start_gateway(server={"open": True})).url


async def test_a_typed_program_compiles_strictly_and_runs_on_the_ws_package(sandbox, url):
    shutil.copytree(node_package("ws"), sandbox.work / "node_modules/ws")
    shutil.copy(CLIENTS / "typed.mts", sandbox.work)
    options = "--strict", "--module", "nodenext", "--target", "es2022"
    await sandbox.run("node", node_package("typescript") / "bin/tsc", *options, "typed.mts")
    assert json.loads(await sandbox.run("node", "typed.mjs", url)) == [
        ["signal", "stream"],
        "CODER: On and on ",
        "fatal",
        "TypeError",
        "overloaded",
    ]


async def test_the_program_in_the_docs_runs_or_says_which_flag_it_needs(sandbox, url):
    program = re.search(r"```js\n(.*?)```", (ROOT / "docs/other-clients.md").read_text(), re.S)[1]
    (sandbox.work / "docs.mjs").write_text(program.replace("http://127.0.0.1:8765", url))
    output = await sandbox.run("node", "--experimental-websocket", "docs.mjs")
    assert "HELLO WORLD done" in output.splitlines()
    async with sandbox.start("node", "--no-experimental-websocket", "docs.mjs") as without:
        await without.expect("run Node 20 with --experimental-websocket")
