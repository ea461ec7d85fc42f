"""The released code, taken from git's history, for tests that run it beside today's."""

import atexit
import functools
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support import needs
from tests.support.process import WAIT_S, environment

COMMIT = "39171fcd21faf58b4762961071ba7deacb1dfe8d"
RELEASED = Path(__file__).parent / "released"  # What that commit wrote.
_ROOT = Path(__file__).parents[2]
_SOURCES = ("filters", "gateway", "bench")


@functools.cache
def python_path():
    """A PYTHONPATH under which `handoff_gateway` and its siblings are the release's.

    `GatewayProcess` and `run_command` take it as `env={"PYTHONPATH": python_path()}`.
    """
    command = [needs.program("git"), "archive", COMMIT, *_SOURCES]
    archive = subprocess.run(command, cwd=_ROOT, capture_output=True, timeout=WAIT_S)
    if archive.returncode:
        needs.missing(f"git cannot give commit {COMMIT[:7]}: {archive.stderr.decode().strip()}")
    folder = Path(tempfile.mkdtemp(prefix="handoff-release-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        files.extractall(folder)
    return os.pathsep.join(str(folder / source) for source in _SOURCES)


def run_python(*arguments):
    """Run Python on the released code, as in `run_python("-c", program, url)`; give its output."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment(PYTHONPATH=python_path()),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=WAIT_S,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
