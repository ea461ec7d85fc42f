"""Agents that use the SDK as programs do, with no retry of their own, and note what they get."""

import asyncio
import itertools
import random

from handoff_gateway import GatewayError, HandoffError, Text, Unreachable
from tests.chaos.history import Outcome, Reading, StreamId
from tests.chaos.texts import passage, script

CALLEE = "writer"
QUEUE = "jobs"

_PAUSES_S = (0, 0, 0.01, 0.04)  # Between chunks: bursts and gaps, as from a model.
_MODES = ("stream",) * 5 + ("pull", "pull", "push")


class Workload:
    def __init__(self, history, seed):
        self.stopping = False
        self._history = history
        self._seed = seed
        self._numbers = itertools.count(1)

    async def keep_calling(self, agent):
        while not self.stopping:
            handoff_id = f"h{next(self._numbers)}"
            try:
                await self._call(agent, handoff_id)
            except* (GatewayError, HandoffError) as errors:
                self._history.errors.append((handoff_id, errors.exceptions[0].code))
                await asyncio.sleep(0.1)
            self._history.answered.add(handoff_id)

    async def keep_writing(self, agent):
        for number in itertools.count():
            if self.stopping:
                return
            key = f"output/{agent.name}/notes/{number // 3}"
            raw, redacted = self._passage(random.Random(f"{self._seed} {agent.name} {number}"))
            try:
                written = await agent.board.put(key, {"number": number, "text": raw})
            except GatewayError as error:
                # The SDK does not repeat a write that may have been applied.
                if isinstance(error, Unreachable) or error.code == "store_unavailable":
                    self._history.unanswered_writes += 1
                else:
                    self._history.errors.append((key, error.code))
            else:
                value = {"number": number, "text": redacted}
                # If a version were given out twice, the first would be the one that vanished.
                self._history.written.setdefault((key, written.version), value)
            await asyncio.sleep(0.1)

    async def answer(self, task):
        """The callee's handler. Half of its replies begin while the request is still coming."""
        reading = self._read(StreamId(task.id, False), task.events())
        if task.params["overlap"]:
            await asyncio.gather(reading, self._reply(task))
        else:
            await reading
            await self._reply(task)
        result = {"attempt": task.attempt}
        await task.complete(result)
        self._history.outcomes.append((task.id, Outcome("completed", result)))

    async def _reply(self, task):
        stream = StreamId(task.id, True)
        await task.reply(self._stream(stream))
        self._history.sealed.add(stream)

    async def _call(self, agent, handoff_id):
        rng, request = random.Random(f"{self._seed} {handoff_id}"), StreamId(handoff_id, False)
        mode = rng.choice(_MODES)
        if mode == "stream":
            content = {"stream": self._stream(request)}
        else:
            raw, redacted = self._passage(rng)
            content, self._history.expected[request] = {"data": raw}, {"": redacted}
        handoff = await agent.hand_off(
            QUEUE if mode == "pull" else CALLEE,
            self._passage(rng)[0],
            id=handoff_id,
            mode=mode,
            on_risk=rng.choice(["redact", "cutover"]),
            params={"overlap": rng.random() < 0.5},
            **content,
        )
        self._history.opened.add(handoff_id)
        if mode != "stream":
            self._history.sealed.add(request)
        await self._read(StreamId(handoff_id, True), handoff.events())
        self._history.outcomes.append((handoff_id, Outcome("completed", await handoff.result())))

    async def _read(self, stream, events):
        self._history.readings.append(reading := Reading(stream))
        async for event in events:
            if isinstance(event, Text):
                channel = event.channel or ""
                reading.texts[channel] = reading.texts.get(channel, "") + event.text
        reading.finished = True

    def _stream(self, stream):
        seed = f"{self._seed} {stream}"
        events, self._history.expected[stream], secrets = script(seed)
        self._history.secrets.update(secrets)
        return _paced(events, random.Random(seed))

    def _passage(self, rng):
        raw, redacted, secrets = passage(rng, 20)
        self._history.secrets.update(secrets)
        return raw, redacted


async def _paced(events, rng):
    for event in events:
        yield event
        await asyncio.sleep(rng.choice(_PAUSES_S))
