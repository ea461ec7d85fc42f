"""The generator's process: it takes pickled calls on standard input, one at a time."""

import gc
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

from handoff_bench.errors import BenchError
from handoff_bench.processes import Child

P = ParamSpec("P")
T = TypeVar("T")


class Generator:
    """The benchmark's end of the pipes."""

    def __init__(self, child: Child) -> None:
        self._child = child

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        calls, answers = self._child.process.stdin, self._child.process.stdout
        assert calls and answers
        try:
            pickle.dump((function, args, kwargs), calls)
            calls.flush()
            answer: T | BenchError = pickle.load(answers)
        except (EOFError, BrokenPipeError):
            raise self._child.failure("stopped") from None
        if isinstance(answer, BenchError):
            raise answer
        return answer


def _serve() -> None:
    with suppress(OSError):  # Linux would otherwise let each timer run 50 microseconds late.
        Path("/proc/self/timerslack_ns").write_text("1")
    gc.disable()  # A collection here would be charged to the server.
    while True:
        try:
            function, args, kwargs = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            answer = function(*args, **kwargs)
        except BenchError as error:
            answer = BenchError(str(error))
        except BlockingIOError:
            answer = BenchError("the server under test stopped answering")
        except OSError as error:
            answer = BenchError(f"a connection failed: {error.strerror or error}")
        gc.collect()
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
