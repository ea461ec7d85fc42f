"""The SDK without `await`. Each class wraps its async namesake, which holds all of the logic."""

import asyncio
import inspect
from collections.abc import (
    AsyncIterable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import AbstractContextManager, AsyncExitStack, contextmanager, suppress
from functools import partial
from ssl import SSLContext
from typing import Any, Self, TypeVar, Unpack

from handoff_gateway import client
from handoff_gateway.client import blocking_room, board, conversation, delegation
from handoff_gateway.client.conversation import Speaker
from handoff_gateway.client.delegation import Options, Subtask, SubtaskResult
from handoff_gateway.client.errors import Unreachable
from handoff_gateway.client.stream_events import Cutover, Source, StreamEvent
from handoff_gateway.client.threads import CallQueue, LoopThread, from_thread, helper_thread
from handoff_gateway.client.upstream import Upstream
from handoff_gateway.client.wrapping import Wrapper, iterates, waits
from handoff_gateway.protocol import envelope, events
from handoff_gateway.protocol.envelope import Contract, Mode, OnRisk
from handoff_gateway.protocol.limits import Limits

D = TypeVar("D", bound=delegation.Delegator)
S = TypeVar("S", bound=Speaker)


class Turn(Wrapper[conversation.Turn]):
    """One turn of the other side. Iterating gives its default channel's text as it arrives."""

    interrupted: bool
    cutover: Cutover | None

    __iter__ = iterates(conversation.Turn.__aiter__)
    events = iterates(conversation.Turn.events)


class _Speaker(Wrapper[S]):
    conversation: bool

    hear = waits(Speaker.hear)
    interrupt = waits(Speaker.interrupt)

    def say(self, source: Source) -> bool:
        """Speak one turn, which another thread reads. False if the other side interrupted it."""
        return self._loop.run(self._inner.say(_off_loop(source) or ""))

    def ask(self, source: Source) -> str | None:
        """Say, then hear."""
        return self._loop.run(self._inner.ask(_off_loop(source) or ""))

    def turns(self) -> Iterator[Turn]:
        """The other side's turns, each as it begins. What is left unread of one is skipped."""
        for turn in self._loop.iterate(self._inner.turns()):
            yield Turn(self._loop, turn)


class Handoff(_Speaker[client.Handoff]):
    """Made by `Agent.hand_off`."""

    id: str
    to: str

    send = waits(client.Handoff.send)
    end = waits(client.Handoff.end)
    reply = iterates(client.Handoff.reply)
    events = iterates(client.Handoff.events)
    result = waits(client.Handoff.result)
    cancel = waits(client.Handoff.cancel)
    fail = waits(client.Handoff.fail)
    info = waits(client.Handoff.info)


class Tool(Wrapper[client.Tool]):
    """Made by `as_tool`. `name`, `description` and `parameters` are what a model's API asks for."""

    name: str
    description: str
    parameters: dict[str, Any]

    __call__ = waits(client.Tool.__call__)


class Board(Wrapper[board.Board]):
    """The blackboard, as `agent.board`."""

    get = waits(board.Board.get)
    put = waits(board.Board.put)
    delete = waits(board.Board.delete)
    history = waits(board.Board.history)
    list = iterates(board.Board.list)

    @contextmanager
    def watch(self, prefix: str = "") -> Iterator[Iterator[events.Changed]]:
        """Changes from the start of the block on. If some were missed, `watch_gap` is raised."""
        stack = AsyncExitStack()
        changes = self._loop.run(stack.enter_async_context(self._inner.watch(prefix)))
        try:
            yield self._loop.iterate(changes)
        finally:
            with suppress(Unreachable):
                self._loop.run(stack.aclose())


class _Delegator(Wrapper[D]):
    def hand_off(
        self, to: str, summary: str, *, stream: Source | None = None, **options: Unpack[Options]
    ) -> Handoff:
        """Open a handoff to an agent or a route, or with `mode="pull"` a queue.

        This returns once the gateway has stored it, and another thread reads `stream`. With
        neither `stream` nor `data`, write the request with `send` and `end`.
        """
        opening = self._inner.hand_off(to, summary, stream=_off_loop(stream), **options)
        return Handoff(self._loop, self._loop.run(opening))

    def run_subtask(
        self,
        to: str,
        summary: str,
        *,
        stream: Source | None = None,
        on_text: Callable[[str], object] | None = None,
        **options: Unpack[Options],
    ) -> SubtaskResult:
        """Hand off and wait, raising as `Handoff.result` does. Ctrl-C cancels the sub-task."""
        calls = CallQueue()
        show = partial(calls.call, on_text) if on_text else None
        work = self._inner.run_subtask(
            to, summary, stream=_off_loop(stream), on_text=show, **options
        )
        return self._loop.run(work, calls)

    def run_subtasks(
        self,
        subtasks: Iterable[Subtask],
        *,
        parallel: bool = True,
        on_text: Callable[[int, str], object] | None = None,
    ) -> list[SubtaskResult]:
        """One result per sub-task, in order. A child's failure is its result's `error`.

        `on_text` gets each child's index and reply text as it arrives, in the calling thread.
        """
        calls = CallQueue()
        show = partial(calls.call, on_text) if on_text else None
        children = [
            Subtask(each.to, each.summary, stream=_off_loop(each.stream), **each.options)
            for each in subtasks
        ]
        work = self._inner.run_subtasks(children, parallel=parallel, on_text=show)
        return self._loop.run(work, calls)

    def as_tool(
        self,
        to: str,
        *,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[Options],
    ) -> Tool:
        """Another agent, as a tool that a model can call."""
        tool = self._inner.as_tool(to, name=name, description=description, **options)
        return Tool(self._loop, tool)


class Task(_Delegator[client.Task], _Speaker[client.Task]):
    """An offer, from `Agent.inbox` or `Agent.serve`. Reading, replying or completing accepts it."""

    id: str
    attempt: int
    sender: str
    to: str
    mode: Mode
    summary: str
    done: list[Any] | str
    todo: list[Any] | str
    facts: dict[str, Any] | list[Any] | str
    params: dict[str, Any]
    keys: list[str]
    watchers: list[str]
    lend: list[str]
    parent: str | None
    thread: str | None
    timeout_s: float
    on_risk: OnRisk | None
    traceparent: str | None
    pointer: str | None
    data: Any  # These two come with `accept`.
    history: list[envelope.Turn]

    accept = waits(client.Task.accept)
    text = iterates(client.Task.text)
    events = iterates(client.Task.events)
    send = waits(client.Task.send)
    end = waits(client.Task.end)
    complete = waits(client.Task.complete)
    refuse = waits(client.Task.refuse)
    fail = waits(client.Task.fail)

    def upstream(self, name: str) -> Upstream:
        """The base URL and headers for calls with a lent key, which work from `accept` on."""
        return self._inner.upstream(name)

    def reply(
        self, stream: str | Iterable[str | StreamEvent], *, channel: str | None = None
    ) -> None:
        """Write all of the reply, or of one of its channels, and end that."""
        calls = CallQueue()
        source = stream if isinstance(stream, str) else calls.each(stream)
        self._loop.run(self._inner.reply(source, channel=channel), calls)


class Agent(_Delegator[client.Agent]):
    """Made by `connect`. Any thread may use it."""

    name: str
    limits: Limits

    def __init__(self, loop: LoopThread, inner: client.Agent, exit_stack: AsyncExitStack) -> None:
        super().__init__(loop, inner)
        self.board = Board(loop, inner.board)
        self._exit_stack = exit_stack
        self._is_closing = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon()

    agents = waits(client.Agent.agents)
    watch = iterates(client.Agent.watch)
    inspect = waits(client.Agent.inspect)
    decide = waits(client.Agent.decide)

    def close(self) -> None:
        """Wait for the streams given to `hand_off`, and disconnect."""
        self._disconnect(self._exit_stack.aclose())

    def room(self, name: str, *, history: int = 0) -> AbstractContextManager[blocking_room.Room]:
        """Be in a room for the length of a `with` block, and first get up to `history` messages."""
        return blocking_room.join(self._loop, self._inner.room(name, history=history))

    def inbox(self, *, queue: str | None = None, lease_s: float | None = None) -> Iterator[Task]:
        """The tasks sent to this agent, or those of a queue, whose leases renew themselves."""
        for task in self._loop.iterate(self._inner.inbox(queue=queue, lease_s=lease_s)):
            yield Task(self._loop, task)

    def serve(
        self,
        handler: Callable[[Task], Any],
        *,
        concurrency: int = 8,
        queue: str | None = None,
        lease_s: float | None = None,
    ) -> None:
        """Run `handler` on each task, in a thread of its own, until Ctrl-C or `close`.

        What it returns completes the task, `Refused` refuses it, and another exception fails it.
        If its task ends from outside, its next call on the task raises.
        """
        _check_blocking(handler)
        has_stopped = False

        async def handle(task: client.Task) -> Any:
            with helper_thread() as thread:
                running = thread.call(handler, Task(self._loop, task))
                try:
                    # Not `shield`, which from Python 3.14 logs an error that comes after a cancel.
                    await asyncio.wait([running])
                    return running.result()
                except asyncio.CancelledError:
                    # A thread cannot be cancelled, so it counts as busy until it returns.
                    if not has_stopped and not task._finishing:
                        with suppress(Exception):
                            await running
                    running.cancel()
                    raise

        async def serve() -> None:
            nonlocal has_stopped
            serving = asyncio.create_task(
                self._inner.serve(handle, concurrency=concurrency, queue=queue, lease_s=lease_s)
            )
            try:
                await asyncio.wait([serving])
            finally:
                has_stopped = True  # Before the handlers are cancelled, so that none is waited for.
                serving.cancel()
                await serving

        try:
            self._loop.run(serve())
        except client.GatewayError:
            if not self._is_closing:
                raise

    def register(
        self,
        *,
        description: str = "",
        capabilities: Sequence[str] = (),
        contract: Contract | None = None,
        bid: Callable[[events.BidRequest], float | None] | None = None,
    ) -> None:
        """Say what this agent does and accepts, replacing what it said before.

        On a route by bids, `bid` sees a task's `summary` and gives a score, or None to decline.
        """
        _check_blocking(bid)

        async def bid_in_thread(call: events.BidRequest) -> float | None:
            with helper_thread() as thread:
                return await thread.call(bid, call) if bid else None

        self._loop.run(
            self._inner.register(
                description=description,
                capabilities=capabilities,
                contract=contract,
                bid=bid_in_thread if bid else None,
            )
        )

    def _abandon(self) -> None:
        # Exiting with any exception makes the async `connect` skip its wait for open streams.
        self._disconnect(self._exit_stack.__aexit__(Exception, Exception(), None))

    def _disconnect(self, leaving: Coroutine[Any, Any, object]) -> None:
        self._is_closing = True
        try:
            with suppress(Unreachable):  # It was closed before.
                self._loop.run(leaving)
        finally:
            self._loop.close()


def connect(
    url: str,
    *,
    token: str | None = None,
    name: str | None = None,
    ssl: SSLContext | None = None,
    reconnect_s: float = 60.0,
    replay_bytes: int = 64 << 20,
) -> Agent:
    """Connect as the agent that `token` belongs to, or as `name` on an open gateway.

    Use it in a `with` block, or call the agent's `close`. The arguments are those of the async
    `handoff_gateway.connect`.
    """
    loop, exit_stack = LoopThread(), AsyncExitStack()
    opening = client.connect(
        url, token=token, name=name, ssl=ssl, reconnect_s=reconnect_s, replay_bytes=replay_bytes
    )
    try:
        return Agent(loop, loop.run(exit_stack.enter_async_context(opening)), exit_stack)
    except BaseException:
        loop.close()
        raise


def _off_loop(stream: Source | None) -> Source | None:
    if stream is None or isinstance(stream, str | list | tuple | AsyncIterable):
        return stream
    return from_thread(stream)


def _check_blocking(function: object) -> None:
    if inspect.iscoroutinefunction(function):
        raise TypeError("this agent calls plain functions; `handoff_gateway.connect` awaits them")
