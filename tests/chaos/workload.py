"""Agents that use the SDK as programs do, with no retry of their own, and note what they get."""

import asyncio
import itertools
import random
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from handoff_gateway import End, GatewayError, HandoffError, Text, Unreachable
from tests.chaos.history import Outcome, StreamId
from tests.chaos.texts import ALL_COPIES, BARE, EARLY, NAMED, paced, script

CALLEE = "writer"
WATCHER = "reviewer"
QUEUE = "jobs"

_MODES = ("stream",) * 5 + ("pull", "pull", "push")
_LARGE = {"words": (2_000, 30_000), "key_share": 0.0005}  # 25 to 400 KB.
_RAMBLE = "…"  # It begins a turn that goes on until it is interrupted.


class Workload:
    def __init__(self, history, seed):
        self.stopping = False
        self.history = history
        self.seed = seed
        self.watcher = None
        self._numbers = itertools.count(1)

    def ids(self, kind):
        while not self.stopping:
            yield f"{kind}{next(self._numbers)}"

    def script(self, name, **options):
        self.history.note(made := script(f"{self.seed} {name}", **options))
        return made

    def script_for(self, stream, **options):
        made = self.script(stream, **options)
        self.history.expected[stream] = made.expected
        return made

    async def keep_calling(self, agent):
        for handoff_id in self.ids("h"):
            rng, request = random.Random(f"{self.seed} {handoff_id}"), StreamId(handoff_id, False)
            summary = self.script(handoff_id, words=(20, 20))
            if (mode := rng.choice(_MODES)) != "stream":
                content = {"data": self.script_for(request, copies=ALL_COPIES).raw}
            elif rng.random() < 0.25:
                content = {
                    "stream": paced(
                        self.script_for(request, copies=[BARE], password=summary.password)
                    )
                }
            else:
                content = {"stream": self._stream(request)}
            await self._call(agent, handoff_id, summary.raw, mode=mode, **content)

    async def keep_talking(self, agent):
        for handoff_id in self.ids("talk"):
            await self._call(agent, handoff_id, "Pair on it", conversation=True)

    async def keep_writing(self, agent):
        for number, name in enumerate(self.ids("note")):
            text = self.script(name, words=(20, 20), copies=ALL_COPIES)
            await self._put(agent, f"output/{agent.name}/notes/{number // 3}", text)
            await asyncio.sleep(0.2)

    async def keep_sending_large_values(self, agent):
        ways = itertools.cycle(["data", "put", "stream"])
        for name, way in zip(self.ids("large"), ways, strict=False):
            if way == "put":
                text = self.script(name, copies=ALL_COPIES, **_LARGE)
                await self._put(agent, f"output/{agent.name}/{name}", text)
            else:
                copies = ALL_COPIES if way == "data" else (NAMED, BARE)
                text = self.script_for(StreamId(name, False), copies=copies, **_LARGE)
                await self._call(agent, name, "Read it all", **{way: text.raw})
            await asyncio.sleep(2)

    async def answer(self, task):
        """The callee's handler. Half of its replies begin while the request is still coming."""
        request, reply = StreamId(task.id, False), StreamId(task.id, True)
        if task.conversation:
            await self._converse(task, reply)
        elif task.params.get("overlap"):
            await asyncio.gather(self._read(request, task), self._reply(task, reply))
        else:
            await self._read(request, task)
            await self._reply(task, reply)
        result = {"attempt": task.attempt}
        await task.complete(result)
        self.history.outcomes.append((task.id, Outcome("completed", result)))

    async def _reply(self, task, stream):
        await task.reply(self._stream(stream))
        self.history.sealed.add(stream)

    async def _call(self, agent, handoff_id, summary, **options):
        rng = random.Random(f"{self.seed} {handoff_id} options")
        async with (
            self._noting_errors(handoff_id),
            AsyncExitStack() as stack,
            asyncio.TaskGroup() as group,
        ):
            handoff = await agent.hand_off(
                QUEUE if options.get("mode") == "pull" else CALLEE,
                summary,
                id=handoff_id,
                on_risk=rng.choice(["redact", "cutover"]),
                params={"overlap": rng.random() < 0.5},
                watchers=[WATCHER],
                **options,
            )
            self.history.opened.add(handoff_id)
            stack.push_async_exit(partial(_cancel_on_error, handoff))
            if "data" in options:
                self.history.sealed.add(StreamId(handoff_id, False))
            if handoff.conversation or rng.random() < 0.3:
                group.create_task(self._watch(handoff_id, after_s=rng.choice([0, 0, 1])))
            if handoff.conversation:
                await self._converse(handoff, StreamId(handoff_id, False))
            else:
                await self._read(StreamId(handoff_id, True), handoff)
            self.history.outcomes.append((handoff_id, Outcome("completed", await handoff.result())))
        self.history.answered.add(handoff_id)

    @asynccontextmanager
    async def _noting_errors(self, handoff_id):
        try:
            yield
        except* (GatewayError, HandoffError) as errors:
            self.history.errors.append((handoff_id, errors.exceptions[0].code))
            await asyncio.sleep(0.1)

    async def _put(self, agent, key, text):
        try:
            written = await agent.board.put(key, {"text": text.raw})
        except GatewayError as error:
            # The SDK does not repeat a write that may have been applied.
            if isinstance(error, Unreachable) or error.code == "store_unavailable":
                self.history.unanswered_writes += 1
            else:
                self.history.errors.append((key, error.code))
        else:
            # If a version were given out twice, the first would be the one that vanished.
            self.history.written.setdefault((key, written.version), {"text": text.redacted})

    async def _converse(self, side, own):
        """Both sides speak at once."""
        await asyncio.gather(
            self._speak(side, own), self._read(own._replace(reply=not own.reply), side)
        )

    async def _speak(self, side, first):
        """One turn names a password. Later ones have it bare, and so may the one before."""
        rng, password = random.Random(f"{self.seed} {first} turns"), None
        plan = [[EARLY]] * (rng.random() < 0.3) + [[NAMED, BARE]]
        plan += [rng.choice([[BARE], [BARE], None]) for _ in range(rng.randint(1, 3))]
        for turn, copies in enumerate(plan, 1):
            stream = first._replace(turn=turn)
            if copies:
                text = self.script_for(
                    stream, channels=2, words=(5, 15), copies=copies, password=password
                )
                password = text.password
                if EARLY in copies:
                    self.history.exposed[stream] = password
            await side.say(paced(text) if copies else self._ramble(stream))
            self.history.sealed.add(stream)
        await side.end()

    async def _ramble(self, stream):
        expected = self.history.expected[stream] = {"": ""}
        for word in (f"{_RAMBLE} ", *(f"and.{number} " for number in range(200))):
            expected[""] += word
            yield word
            await asyncio.sleep(0.02)

    async def _read(self, stream, side):
        reading = self.history.reading(stream, "its reader")
        async for event in side.events():
            _note(reading, event)
            if isinstance(event, Text) and _RAMBLE in event.text:
                await _interrupt(side)
        reading.finished = True

    async def _watch(self, handoff_id, after_s):
        await asyncio.sleep(after_s)
        request, reply = (
            self.history.reading(StreamId(handoff_id, each), "a watcher") for each in (False, True)
        )
        async for event in self.watcher.watch(handoff_id):
            _note(reply if event.sender == CALLEE else request, event)
        request.finished = reply.finished = True

    def _stream(self, stream):
        if random.Random(f"{self.seed} {stream} copies").random() < 0.8:
            return paced(self.script_for(stream, channels=3))
        text = self.script_for(stream, channels=3, copies=ALL_COPIES)
        self.history.exposed[stream] = text.password
        return paced(text)


def _note(reading, event):
    if isinstance(event, Text):
        reading.add(event.text, event.channel)
    elif isinstance(event, End) and event.more:
        reading.turns.append({})


async def _cancel_on_error(handoff, _kind, error, _traceback):
    """A caller that gives up says so. Otherwise the handoff would stay open until its deadline."""
    if isinstance(error, Exception):
        with suppress(GatewayError, HandoffError):
            await handoff.cancel()


async def _interrupt(side):
    try:
        await side.interrupt()
    except GatewayError as error:
        if error.code != "wrong_state":  # The turn was over.
            raise
