"""The `handoff-gateway` command as a real process, and a gateway that `serve` runs."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "handoff_gateway"]
WAIT_S = 60  # Only a failing test waits this long.


def environment(**variables):
    """This process's, without any setting of the user's own gateway."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("HANDOFF_")}
    return inherited | variables


def run_command(*arguments, env=None, **options):
    """Run a command to its end, and capture its output as text."""
    options = {"encoding": "utf-8", "capture_output": True, "timeout": WAIT_S, **options}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=environment(**env or {}), **options)


class GatewayProcess:
    """`serve --data DIR` with more flags. It keeps its port and its log across restarts."""

    def __init__(self, data_dir, *flags, env=None):
        self.data_dir = Path(data_dir)
        self.port = 0
        self._flags = [*map(str, flags)]
        self._env = environment(**env or {})
        self._log = tempfile.TemporaryFile("ab+")  # noqa: SIM115

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        self._log.close()

    def start(self):
        earlier = len(self.log)
        flags = ["--data", str(self.data_dir), "--port", str(self.port), *self._flags]
        self.process = subprocess.Popen(
            [*COMMAND, "serve", *flags],
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )
        deadline = time.monotonic() + WAIT_S
        while not (ready := re.search(r'Listening on (\S+:(\d+))["\n]', self.log[earlier:])):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"the gateway did not start:\n{self.log[earlier:]}")
            time.sleep(0.01)
        self.url, self.port = ready[1], int(ready[2])
        return self

    def stop(self, number=signal.SIGTERM):
        """Signal it, and return its exit code."""
        self.process.send_signal(number)
        try:
            return self.process.wait(WAIT_S)
        finally:
            self.process.kill()

    def kill(self):
        self.stop(signal.SIGKILL)

    @property
    def log(self):
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    @property
    def operator_token(self):
        given = self._env.get("HANDOFF_OPERATOR_TOKEN")
        return given or (self.data_dir / "operator.token").read_text().strip()

    def add_agent(self, name):
        """Its token, from `agents add`."""
        added = run_command("agents", "add", name, "--data", self.data_dir, env=self._env)
        assert added.returncode == 0, added.stderr
        return added.stdout.strip()
