"""A real Redis server of a test's own. TEST_REDIS_SERVER names another program, such as Valkey."""

import os
import socket
import subprocess
import time
from pathlib import Path

from tests.support import needs


class RedisServer:
    """Keeps its port and directory across restarts. With `appendonly`, every write is fsynced."""

    def __init__(self, directory, appendonly=False, options=()):
        chosen = os.environ.get("TEST_REDIS_SERVER")
        self._program = needs.program(*[chosen] if chosen else ["redis-server", "valkey-server"])
        self._redis = needs.module("redis")
        self.directory = Path(directory)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.process = None
        self._options = [
            *("--bind", "127.0.0.1", "--port", self.port),
            *("--dir", self.directory, "--save", ""),
            *("--appendonly", "yes" if appendonly else "no", "--appendfsync", "always"),
            *options,
        ]

    def start(self):
        """Return once the server has loaded its data and answers."""
        self.directory.mkdir(parents=True, exist_ok=True)
        log = self.directory / "redis.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [self._program, *map(str, self._options)], stdout=output, stderr=output
            )
        deadline = time.monotonic() + 30
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Redis did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.01)
        return self

    def stop(self):
        if self.process is not None:
            self.process.terminate()
            try:
                self.process.wait(10)
            finally:
                self.kill()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def command(self, *arguments):
        """Run one command, and return the reply as it came."""
        connection = self._redis.Connection(host="127.0.0.1", port=self.port, protocol=2)
        try:
            connection.send_command(*arguments)
            return connection.read_response()
        finally:
            connection.disconnect()

    def _answers(self):
        try:
            return self.command("PING") == b"PONG"
        except self._redis.AuthenticationError:
            return True
        except self._redis.ConnectionError:
            return False

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
