"""The program of one worker. `supervisor` starts it, and `pipe` describes how they talk."""

import asyncio
import os
import shutil
import signal
import sys
from contextlib import suppress

from handoff_gateway.config import ConfigError
from handoff_gateway.server.api.reload import Reloaded
from handoff_gateway.server.process import pipe
from handoff_gateway.server.process.reload import Commit, Node
from handoff_gateway.server.process.run import STARTUP_ERRORS, run, serving, signalled
from handoff_gateway.server.process.supervisor import WORKERS_DIR


class _Supervisor:
    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self._asking = asyncio.Lock()
        self._outcomes: asyncio.Queue[Reloaded | str] = asyncio.Queue()

    async def reload(self) -> Reloaded:
        outcome = await asyncio.shield(self._ask())  # An answer is never left for the next caller.
        if isinstance(outcome, str):
            raise ConfigError(outcome)
        return outcome

    async def _ask(self) -> Reloaded | str:
        async with self._asking:
            _say("reload")
            return await self._outcomes.get()

    async def obey(self, node: Node) -> None:
        """Until the supervisor dies."""
        commit: Commit | None = None
        while message := await pipe.receive(self._reader):
            match message:
                case "reloaded", outcome:
                    self._outcomes.put_nowait(outcome)
                case "prepare", loaded:
                    try:
                        commit = await node.prepare(loaded)
                    except ConfigError as error:
                        _say("done", str(error))
                    else:
                        _say("done")
                case "commit", _ if commit:
                    await commit()
                    _say("done")
        shutil.rmtree(os.environ[WORKERS_DIR], ignore_errors=True)


async def _work() -> int:
    stop, reader = signalled(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    if (message := await pipe.receive(reader)) is None:
        return 1  # The supervisor has died already.
    loaded, log_style = message[1]
    log_style.apply()
    supervisor = _Supervisor(reader)
    try:
        async with serving(loaded, supervisor.reload) as node:
            _say("done")
            obeying = asyncio.create_task(supervisor.obey(node))
            obeying.add_done_callback(lambda _: stop.set())
            await stop.wait()
    except STARTUP_ERRORS as error:
        _say("done", str(error))
        return 1
    return 0


def _say(kind: str, value: object = None) -> None:
    with suppress(ConnectionError):
        os.write(sys.stdout.fileno(), pipe.pack(kind, value))


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The supervisor reloads all of its workers.
    sys.exit(run(_work()))
