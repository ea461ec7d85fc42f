"""The program of one worker. `supervisor` starts it, and describes how they talk."""

import os
import pickle
import shutil
import signal
import sys
import threading
from contextlib import suppress

from handoff_gateway.server.process.run import STARTUP_ERRORS, run, serve_until_signalled
from handoff_gateway.server.process.supervisor import WORKERS_DIR


def main() -> None:
    try:
        config, log_style = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):
        sys.exit(1)  # The supervisor has died already.
    log_style.apply()
    orphaned = threading.Event()
    threading.Thread(target=_stop_with_supervisor, args=[orphaned], daemon=True).start()
    try:
        run(serve_until_signalled(config, lambda _: _answer("")))
    except STARTUP_ERRORS as error:
        _answer(str(error))
        sys.exit(1)
    finally:
        if orphaned.is_set():
            shutil.rmtree(os.environ[WORKERS_DIR], ignore_errors=True)


def _stop_with_supervisor(orphaned: threading.Event) -> None:
    with suppress(ConnectionError):
        os.read(sys.stdin.fileno(), 1)
    orphaned.set()
    os.kill(os.getpid(), signal.SIGTERM)


def _answer(line: str) -> None:
    with suppress(ConnectionError):
        os.write(sys.stdout.fileno(), f"{line}\n".encode(errors="replace"))


if __name__ == "__main__":
    main()
