import pytest

from handoff_filters import Redactor
from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.messages.bodies import body_for
from handoff_filters.messages.guard import Guard, Policy
from handoff_filters.messages.media import MediaType
from tests.support.model_streams import parse_sse, sse

REDACTOR = Redactor()


class Scan:
    """Runs bytes through a body filter as the relay does, and keeps the guard for a look."""

    def new_guard(self, **policy):
        self.guard = Guard(Policy(REDACTOR, **policy), lambda: "output/relay/1")
        return self.guard

    def chunks(self, chunks, media="text/event-stream", **policy):
        body, out = body_for(self.new_guard(**policy), MediaType.parse(media)), []
        self.problem = None
        try:
            for chunk in chunks:
                body.feed(chunk, out)
            body.close(out)
        except StreamAborted as stop:
            self.problem = stop.problem
            out.append(body.ending(stop) or b"")
        return b"".join(out)

    def events(self, events, **policy):
        return parse_sse(self.chunks([sse(events)], **policy))


@pytest.fixture
def scan():
    return Scan()
