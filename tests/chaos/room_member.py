"""A member of a room, which speaks, listens, and joins again when its connection drops."""

import asyncio
import itertools
import re

from handoff_gateway import GatewayError
from tests.chaos.history import StreamId
from tests.chaos.texts import paced

_LABEL = re.compile(r"(room\d+)\.(\d+) ")  # The speaker's connection, and the message's number.


async def keep_joining(workload, agent):
    for connection in workload.ids("room"):
        try:
            async with agent.room("team", history=3) as room, asyncio.TaskGroup() as group:
                listening = group.create_task(_listen(workload.history, room))
                await _speak(workload, room, connection)
                listening.cancel()
        except* GatewayError as errors:
            if not (error := errors.exceptions[0]).retryable:
                workload.history.errors.append((connection, error.code))
            await asyncio.sleep(0.2)


async def _speak(workload, room, connection):
    for number in itertools.count():
        if workload.stopping:
            return
        label = f"{connection}.{number} "
        text = workload.script(label, words=(5, 15))
        workload.history.expected[StreamId(label.strip(), False)] = {"": label + text.redacted}
        await room.say(_pieces(label, text))
        await asyncio.sleep(0.1)


async def _pieces(label, text):
    yield label
    async for chunk in paced(text):
        yield chunk.text


async def _listen(history, room):
    history.visits.append(visit := [])
    async for message in room:
        if message.partial:
            continue
        text = await message.read()
        if not (label := _LABEL.match(text)) and message.status != "complete":
            continue
        reading = history.reading(StreamId(label[0].strip() if label else "?", False), "a member")
        reading.add(text)
        reading.finished = message.status == "complete"
        if label and not message.from_history:
            visit.append((label[1], int(label[2])))
