"""`handoff-gateway serve` in a process that is forked with its imports done.

A long run starts hundreds of gateways, and would otherwise spend most of its time importing.
"""

import multiprocessing
import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from handoff_gateway.cli import main
from tests.chaos.bugs import BUGS
from tests.support.process import WAIT_S, environment

_forker = multiprocessing.get_context("forkserver")
_forker.set_forkserver_preload([__name__, "tests.chaos.preload", "redis.asyncio"])


class Node:
    """It keeps its port and its log, which is beside its data directory, across restarts."""

    def __init__(self, data_dir, flags, env, planted):
        self.port = 0
        self._arguments = ["serve", "--data", str(data_dir), *map(str, flags)]
        self._env, self._planted = environment(**env), planted
        self._log = Path(data_dir).with_suffix(".log")
        self._log.touch()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def start(self):
        earlier, arguments = len(self.log), [*self._arguments, "--port", str(self.port)]
        self._process = _forker.Process(
            target=_serve, args=(arguments, self._env, self._log, self._planted)
        )
        self._process.start()
        deadline = time.monotonic() + WAIT_S
        while not (ready := re.search(r"Listening on (\S+:(\d+))\n", self.log[earlier:])):
            if not self._process.is_alive() or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"the gateway did not start:\n{self.log[earlier:]}")
            time.sleep(0.02)
        self.url, self.port = ready[1], int(ready[2])

    def workers(self):
        return psutil.Process(self._process.pid).children()

    def stop(self, number=signal.SIGKILL):
        """Signal it, and return its exit code."""
        if self._process.is_alive():
            workers = self.workers() if number == signal.SIGKILL else []
            os.kill(self._process.pid, number)
            for worker in workers:  # They would drain.
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
        self._process.join(WAIT_S)
        return self._process.exitcode


def _serve(arguments, env, log, planted):
    os.environ.clear()
    os.environ.update(env)
    with log.open("ab") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    for name in planted:
        BUGS[name]()
    main(arguments)
