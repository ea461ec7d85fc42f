"""Exit codes, and the one place where an error becomes a line of text and one of them."""

import asyncio
import os
import sys
from collections.abc import Callable, Coroutine
from enum import IntEnum
from functools import wraps
from typing import Any, ParamSpec

import click

from handoff_gateway.cli.terminal import inert_line
from handoff_gateway.client.errors import Cancelled, HandoffError, Refused, TimedOut, Unreachable
from handoff_gateway.protocol.errors import Code, GatewayError

P = ParamSpec("P")


class Exit(IntEnum):
    """The commands' exit codes."""

    ERROR = 1
    USAGE = 2
    UNREACHABLE = 3
    DENIED = 4
    NOT_FOUND = 5
    CONFLICT = 6
    REFUSED = 10
    FAILED = 11
    CANCELLED = 12
    TIMED_OUT = 13
    INTERRUPTED = 130  # As a shell reports SIGINT,
    PIPE_CLOSED = 141  # and SIGPIPE.


_BY_STATUS = {
    401: Exit.DENIED,
    403: Exit.DENIED,
    404: Exit.NOT_FOUND,
    409: Exit.CONFLICT,
    412: Exit.CONFLICT,
    503: Exit.UNREACHABLE,
}
_BY_CODE: dict[str, Exit] = {code: _BY_STATUS.get(code.status, Exit.ERROR) for code in Code}
_BY_TYPE: dict[type[Exception], Exit] = {
    Unreachable: Exit.UNREACHABLE,
    Refused: Exit.REFUSED,
    Cancelled: Exit.CANCELLED,
    TimedOut: Exit.TIMED_OUT,
}


def exit_code(error: GatewayError | HandoffError) -> Exit:
    if type(error) in _BY_TYPE:
        return _BY_TYPE[type(error)]
    return Exit.FAILED if isinstance(error, HandoffError) else _BY_CODE.get(error.code, Exit.ERROR)


class CommandError(click.ClickException):
    """Ends a command with one line on standard error and an exit code."""

    def __init__(self, message: str, code: Exit = Exit.ERROR) -> None:
        super().__init__(inert_line(message))  # It may quote an agent's refusal.
        self.exit_code = code  # type: ignore[misc]


def asynchronous(command: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """Make a click callback of a coroutine function."""

    @wraps(command)
    def callback(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            asyncio.run(command(*args, **kwargs))
        except (GatewayError, HandoffError) as error:
            raise CommandError(str(error), exit_code(error)) from None
        except KeyboardInterrupt:
            sys.exit(Exit.INTERRUPTED)
        except BrokenPipeError:
            # Or Python complains as it flushes standard output on the way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(Exit.PIPE_CLOSED)

    return callback
