"""Running a handler on one task, so that the task gets an answer whatever the handler does."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeAlias

from handoff_gateway.client.errors import HandoffError, Refused
from handoff_gateway.client.task import Task
from handoff_gateway.diagnostics import log_exception
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.envelope import Refusal
from handoff_gateway.protocol.errors import GatewayError

Handler: TypeAlias = Callable[[Task], Awaitable[Any]]

_STOPPED = "the handler stopped without an answer"
_LEAVING = Refusal("budget", "the callee has stopped serving", "try again", "retryable")

logger = logging.getLogger("handoff_gateway.client")

# What a handler hands off is a child of its task, even when it does so through the agent.
current_task: ContextVar[Task | None] = ContextVar("current_task", default=None)


async def run_handler(handler: Handler, task: Task) -> None:
    running = asyncio.create_task(_handle(handler, task))

    def stop_unless_finishing() -> None:
        if not task._finishing:
            running.cancel()

    participant = task._participant
    participant.on_over.append(stop_unless_finishing)
    try:
        await asyncio.wait([running])
        participant.hand_back(requests.Fail(id=task.id, attempt=task.attempt, message=_STOPPED))
    finally:
        # Serving has been cancelled, unless the task is over: let another worker have it now.
        participant.hand_back(requests.Refuse(id=task.id, attempt=task.attempt, refusal=_LEAVING))
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


async def _handle(handler: Handler, task: Task) -> None:
    current_task.set(task)
    participant = task._participant
    try:
        await task.accept()  # A mere offer has no `data`, and would not survive a reconnect.
        result = await handler(task)
        if not participant.over.is_set():
            await task.complete(result)
    except Exception as error:
        if error is participant.error:
            return
        with suppress(GatewayError, HandoffError):
            if isinstance(error, Refused):
                await task.refuse(error.refusal)
            else:
                # The caller gets the message, by way of the scanner. A log would get it raw.
                log_exception(logger, f"the handler of task {task.id} failed", error)
                await task.fail(f"{type(error).__name__}: {error}")
