"""Child processes that never outlive the benchmark, and what they use."""

import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import rmtree
from typing import IO, NamedTuple

import psutil

from handoff_bench.errors import BenchError

# Leads the children's process group. Its input closes however the benchmark ends, even by SIGKILL.
_REAPER = """trap '' TERM HUP INT; read _; kill -TERM 0; sleep 1; rm -rf "$1"; kill -KILL 0"""
_MOST_FILES = 65536
_STOP_S = 2.0


class Child(NamedTuple):
    """A running process, and the file that holds its output."""

    name: str
    process: "subprocess.Popen[bytes]"
    log: Path

    def failure(self, what: str) -> BenchError:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return BenchError(f"{self.name} {what}" + (f": {lines[-1]}" if lines else ""))


class ProcessGroup:
    """A process group and a scratch directory, both gone when the benchmark is."""

    def __init__(self) -> None:
        self._scratch = Path(tempfile.mkdtemp(prefix="handoff-bench-"))
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "reaper", self._scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def close(self) -> None:
        os.killpg(self._reaper.pid, signal.SIGKILL)
        self._reaper.communicate()
        rmtree(self._scratch, ignore_errors=True)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name:
            yield Path(name)

    @contextmanager
    def child(
        self, name: str, command: Sequence[str | Path], *, piped: bool = False
    ) -> Iterator[Child]:
        # HANDOFF_STORE, for one, would turn the load on the user's own data.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HANDOFF_")}
        with self.folder() as folder, (folder / "log").open("wb") as log:
            output: int | IO[bytes] = subprocess.PIPE if piped else log
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                env=environment,
                process_group=self._reaper.pid,
            )
            try:
                yield Child(name, process, folder / "log")
            finally:
                _stop(process)

    def output(self, name: str, command: Sequence[str | Path], given: bytes = b"") -> str:
        """Run a command to its end."""
        with self.child(name, command, piped=True) as child:
            output, _ = child.process.communicate(given)
            if child.process.returncode:
                raise child.failure("failed")
            return output.decode()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:  # Leaving closes its pipes, and waits.
        process.terminate()  # First, so that a gateway can end its own workers.
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_S)
        finally:
            process.kill()


def python_module(name: str) -> list[str]:
    # -P keeps the user's working directory off the import path.
    return [sys.executable, "-P", "-m", name]


def cpu_seconds(pids: Sequence[int]) -> float:
    """User and system time, of all threads."""
    if sys.platform == "linux":
        # What clock_getcpuclockid(3) returns. /proc counts in ticks of 10 ms, which is too coarse.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)
    else:  # noqa: RET505 (for mypy's platform check)
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def resident_bytes(pid: int) -> int:
    return psutil.Process(pid).memory_info().rss


def allow_many_files() -> int:
    """Raise the limit on open files, for this process and its children, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
