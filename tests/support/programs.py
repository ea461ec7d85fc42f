"""Third-party programs, run with an empty home, a scrubbed environment and no telemetry."""

import asyncio
import contextlib
import os
import re
import signal
import sys
from pathlib import Path

from tests.support import needs

CLIENTS = Path(__file__).parents[1] / "clients"
WAIT_S = 90  # Only a failing test waits this long.

_OFFLINE = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_SHARE": "1",
    "npm_config_offline": "true",
}
_CODEX_OFFLINE = """\
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
"""


def node_package(name):
    """The folder of a package of tests/clients/package.json, found as Node finds it."""
    for folder in (CLIENTS, *CLIENTS.parents):
        if (package := folder / "node_modules" / name).exists():
            return package
    return needs.missing(f"{name} is not installed: run `make test-clients`")


def node_command(name):
    """The path of a command that such a package installs."""
    return node_package(f".bin/{name}")


class Program:
    """A running program. Its standard output and error are read together, into `output`."""

    def __init__(self, process):
        self.process = process
        self.output = ""

    async def expect(self, pattern):
        """Read on until the output matches, and return the match."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(WAIT_S):
                while not re.search(pattern, self.output) and (
                    line := await self.process.stdout.readline()
                ):
                    self.output += line.decode(errors="replace")
        found = re.search(pattern, self.output)
        assert found, f"the program did not print {pattern!r}:\n{self.output}"
        return found

    async def finish(self):
        """Wait for it to succeed, and return all that it printed."""
        async with asyncio.timeout(WAIT_S):
            rest, _ = await self.process.communicate()
        self.output += rest.decode(errors="replace")
        assert self.process.returncode == 0, self.output
        return self.output


class Sandbox:
    """A home and a working folder for programs, which see nothing of the user's own settings."""

    def __init__(self, folder, proxy):
        self.home, self.work = folder / "home", folder / "work"
        for made in (self.home / ".codex", self.home / "tmp", self.work):
            made.mkdir(parents=True)
        (self.home / ".codex" / "config.toml").write_text(_CODEX_OFFLINE)
        programs = [Path(sys.executable).parent, Path(needs.program("node")).parent, os.defpath]
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.home / "tmp"),
            "PATH": os.pathsep.join(map(str, programs)),
            "LANG": "C.UTF-8",
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost"),
            **_OFFLINE,
        }

    @contextlib.asynccontextmanager
    async def start(self, *command, env=None):
        """Give a `Program`. On leaving, it is ended along with its process group."""
        process = await asyncio.create_subprocess_exec(
            *map(str, command),
            cwd=self.work,
            env=self.environment | (env or {}),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
            limit=2**24,
        )
        try:
            yield Program(process)
        finally:
            for number in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, number)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.communicate(), 10)

    async def run(self, *command, env=None):
        """Run a command to its successful end, and return all that it printed."""
        async with self.start(*command, env=env) as program:
            return await program.finish()
