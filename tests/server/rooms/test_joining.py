"""Joining by position, between the raw members of a room."""

import pytest

from handoff_filters import Redactor
from tests.server.rooms.helpers import KEY, join, receive
from tests.support.secrets import GITHUB_MARKER
from tests.support.stream_shapes import Stream


@pytest.mark.parametrize("shape", ["uuid", "phoenix", "pusher", "strings"])
async def test_interleaved_texts_arrive_redacted_in_as_many_messages(start_room, shape):
    node, stream = await start_room(join_ms=10_000), Stream(shape, 1, 2)
    reader, writer = await join(node, "bob", max_queue=None), await join(node, "ann")
    for data in stream.messages:
        await writer.send(data.decode())
    await writer.close()
    sent = [await receive(reader) for _ in stream.messages]
    assert stream.read(sent) == [Redactor().redact(text) for text in stream.texts]


async def test_a_pause_inside_a_key_delays_nothing_for_long_and_hides_the_rest(start_room):
    node = await start_room(join_ms=20)
    reader, writer = await join(node, "bob"), await join(node, "ann")
    for piece, safe in ((KEY[:34], GITHUB_MARKER), (f"{KEY[34:]} ok", " ok")):
        await writer.send(f'{{"p":"{piece}"}}')
        assert await receive(reader) == f'{{"p":"{safe}"}}'
