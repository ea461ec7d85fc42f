"""JupyterLab in Chromium: log in, open a notebook, and run a cell that prints a key."""

import json
import sys
from pathlib import Path

from tests.server.relay.conftest import net  # noqa: F401
from tests.support import needs
from tests.support.browser import browser_page
from tests.support.programs import WAIT_S
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

jupyterlab = needs.module("jupyterlab")

TOKEN, PASSWORD = github_token(), random_text(32, seed=1)
CELL = """\
import os, time
key = os.environ["KEY"]
for at in range(0, len(key), 5):
    print(key[at : at + 5], end="", flush=True)
    time.sleep(0.01)
print(" is all")
"""
NOTEBOOK = {
    "nbformat": 4,
    "nbformat_minor": 4,
    "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
    "cells": [
        {
            "cell_type": "code",
            "source": CELL,
            "metadata": {},
            "outputs": [],
            "execution_count": None,
        }
    ],
}
OPTIONS = (
    *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
    f"--app-dir={Path(jupyterlab.__file__).parents[4] / 'share/jupyter/lab'}",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--ServerApp.jpserver_extensions=jupyter_lsp=False",
)


async def test_a_cell_that_prints_a_key(sandbox, net):  # noqa: F811
    (sandbox.work / "keys.ipynb").write_text(json.dumps(NOTEBOOK))
    command = (sys.executable, "-m", "jupyterlab", *OPTIONS)
    async with (
        sandbox.start(*command, env={"KEY": TOKEN, "JUPYTER_TOKEN": PASSWORD}) as server,
        browser_page() as page,
    ):
        direct = (await server.expect(r"(http://127\.0\.0\.1:[1-9]\d*)/lab"))[1]
        url = await net.relay_to(direct)
        frames, scripts = [], set()
        page.on(
            "websocket", lambda socket: socket.on("framereceived", lambda it: frames.append(it))
        )
        page.on("request", lambda it: it.resource_type == "script" and scripts.add(it.url))
        page.set_default_timeout(WAIT_S * 1000)

        await page.goto(f"{url}/lab/tree/keys.ipynb")
        await page.fill("#password_input", PASSWORD)
        await page.click("#login_submit")
        await page.get_by_text("| Idle").wait_for()
        await page.click(".jp-Cell .cm-content")
        await page.keyboard.press("Shift+Enter")
        output = page.locator(".jp-OutputArea-output", has_text="is all")
        assert (await output.inner_text()).strip() == f"{GITHUB_MARKER} is all"

        assert any(isinstance(frame, bytes) for frame in frames)
        assert not leaks(TOKEN, str(frames), run=5) and scripts
        for script in scripts:
            relayed, original = [
                await net.http.get(it) for it in (script, script.replace(url, direct))
            ]
            assert await relayed.read() == await original.read(), script
