"""A caller with no SDK, which retries and resumes over HTTP as docs/http.md says."""

import asyncio
import json
from contextlib import suppress

import aiohttp

from handoff_gateway import Text
from tests.chaos.checker import outcome_of
from tests.chaos.history import StreamId
from tests.chaos.texts import chunks
from tests.chaos.workload import CALLEE

BROKEN = (aiohttp.ClientError, OSError)


class _CodedError(Exception):
    def __init__(self, frame):
        self.code, self.retryable = frame["code"], frame["retryable"]


def session(url, token):
    """It keeps to one connection, and so to one node, for as long as that lasts."""
    return aiohttp.ClientSession(
        url,
        headers={"Authorization": f"Bearer {token}"},
        connector=aiohttp.TCPConnector(limit=1),
        timeout=aiohttp.ClientTimeout(),
    )


async def events_of(response):
    """The `id` and `data` of each whole server-sent event."""
    while (event := await response.content.readuntil(b"\n\n")).endswith(b"\n\n"):
        fields = dict(line.partition(": ")[::2] for line in event.decode().split("\n"))
        if "data" in fields:
            yield fields.get("id"), fields["data"]


async def keep_calling(workload, http):
    history = workload.history
    for handoff_id in workload.ids("http"):
        text = workload.script_for(StreamId(handoff_id, False), channels=3, words=(5, 20))
        reading = history.reading(StreamId(handoff_id, True), "an HTTP client")
        try:
            await _retry(_write, http, history, handoff_id, text)
            await _retry(_follow, http, history, reading, {})
        except _CodedError as error:
            history.errors.append((handoff_id, error.code))
        history.answered.add(handoff_id)


async def _retry(attempt, *arguments):
    while True:
        try:
            with suppress(*BROKEN):
                return await attempt(*arguments)
        except _CodedError as error:
            if not error.retryable:
                raise
        await asyncio.sleep(0.1)


async def _write(http, history, handoff_id, text):
    async def post(path, **body):
        async with http.post(f"/v1/handoffs{path}", json=body) as response:
            if not response.ok:
                raise _CodedError(await response.json())
            return await response.json()

    opened = await post("", id=handoff_id, to=CALLEE, summary="Over HTTP", on_risk="redact")
    history.opened.add(handoff_id)
    try:
        for seq, chunk in enumerate((each for each in chunks(text) if isinstance(each, Text)), 1):
            if seq >= opened["next_seq"]:
                await post(f"/{handoff_id}/chunk", seq=seq, text=chunk.text, channel=chunk.channel)
        await post(f"/{handoff_id}/end")
    except _CodedError as error:
        if error.code != "wrong_state":  # Else an `end` whose answer was lost has got through.
            raise
    history.sealed.add(StreamId(handoff_id, False))


async def _follow(http, history, reading, place):
    handoff_id = reading.stream.handoff
    async with http.get(f"/v1/handoffs/{handoff_id}/events", headers=place) as response:
        if not response.ok:
            raise _CodedError(await response.json())
        async for event_id, data in events_of(response):
            history.frames.append(frame := json.loads(data))
            if frame["type"] == "error":
                raise _CodedError(frame)
            place["Last-Event-ID"] = event_id
            if frame["type"] == "chunk":
                reading.add(frame["text"], frame.get("channel"))
            elif frame["type"] == "outcome":
                reading.finished = frame["state"] == "completed"
                history.outcomes.append((handoff_id, outcome_of(frame)))
                return
    raise ConnectionError("the events ended before the outcome")
