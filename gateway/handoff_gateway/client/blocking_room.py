"""Rooms without `await`."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager, suppress

from handoff_gateway.client import room
from handoff_gateway.client.errors import Unreachable
from handoff_gateway.client.threads import CallQueue, LoopThread
from handoff_gateway.client.wrapping import Wrapper, iterates, waits


class Message(Wrapper[room.Message]):
    """What one member says. Iterate for its text as it arrives, or `read` it whole."""

    sender: str
    status: str | None
    partial: bool
    from_history: bool
    pointer: str | None
    data: bytes | None

    __iter__ = iterates(room.Message.__aiter__)
    read = waits(room.Message.read)


class Room(Wrapper[room.Room]):
    """Made by `Agent.room`. Iterate for the other members' messages."""

    name: str
    present: frozenset[str]

    def __iter__(self) -> Iterator[Message]:
        for message in self._loop.iterate(aiter(self._inner)):
            yield Message(self._loop, message)

    def say(self, stream: str | Iterable[str]) -> None:
        """Send one message: a string, or its pieces as they come."""
        calls = CallQueue()
        source = stream if isinstance(stream, str) else calls.each(stream)
        self._loop.run(self._inner.say(source), calls)


@contextmanager
def join(loop: LoopThread, joining: AbstractAsyncContextManager[room.Room]) -> Iterator[Room]:
    stack = AsyncExitStack()
    inner = loop.run(stack.enter_async_context(joining))
    try:
        yield Room(loop, inner)
    finally:
        with suppress(Unreachable):
            loop.run(stack.aclose())
