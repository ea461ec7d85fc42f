"""Bugs to patch into a gateway, to show that the checker notices."""

import asyncio

from handoff_filters.engine.known import KnownValues
from handoff_gateway.core.board.blackboard import Board
from handoff_gateway.core.handoffs.feed import Feed
from handoff_gateway.core.session import Session
from handoff_gateway.core.streams import writer
from handoff_gateway.core.streams.log import StreamLog
from handoff_gateway.protocol import events
from handoff_gateway.protocol.envelope import State


def _around(owner, name):
    def patch(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *arguments: wrapper(original, *arguments))

    return patch


def lose():
    """A reader that resumes continues one chunk too late."""

    @_around(Feed, "read")
    def _(read, self, direction, after=0, checksum=None):
        read(self, direction, after + (after > 0))


def repeat():
    """After a restart, what the log has already is appended again."""
    writer.Replay.__bool__ = lambda self: False


def reorder():
    """A reader that catches up gets each page backwards."""

    @_around(StreamLog, "read")
    async def _(read, self, after):
        return (await read(self, after))[::-1]


def leak():
    """The scanner forgets its place when a writer resumes, and passes on the rest of a key."""

    @_around(writer.StreamWriter, "resume")
    def _(resume, self):
        self.scanner = self.scanner.fork()
        return resume(self)


def bare_copy():
    """A value that was found is not remembered."""
    KnownValues.learn = lambda self, value, label: None


def forget():
    """A conversation's new scanner is not told of the turns before it."""
    writer.StreamWriter.recall = lambda self, chunk: None


def vanish():
    """A blackboard write is acknowledged a second before it is committed."""
    pending = set()

    @_around(Board, "put")
    async def _(put, self, agent, request):
        async def later():
            await asyncio.sleep(1)
            await put(self, agent, request)

        pending.add(asyncio.create_task(later()))
        return events.Written(key=request.key, version=1, redacted=[])


def two_outcomes():
    """A caller is told that its completed handoff was cancelled."""

    @_around(Feed, "sync")
    def _(advance, self):
        verdict = self.active.handoff.verdict
        if self._is_caller and not self._closed and verdict and verdict.state == State.COMPLETED:
            self.outlet.send(events.Outcome(id=self.active.handoff.id, state=State.CANCELLED))
            self.close()
        advance(self)


def no_outcome():
    """A caller that has resumed is never told the outcome."""

    @_around(Session, "_resume")
    async def _(resume, self, request):
        await resume(self, request)
        if request.reply and (feed := self._feeds.get(request.id)):
            feed.close()


BUGS = {
    bug.__name__: bug
    for bug in (lose, repeat, reorder, leak, bare_copy, forget, vanish, two_outcomes, no_outcome)
}
