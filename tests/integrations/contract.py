"""What `handler` and `remote` do in every framework. Each framework's tests inherit these."""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from scripted import Call, Thought

from handoff_gateway import Cancelled, ChannelEnd, Failed, Refusal, Refused, Text
from tests.support.gateway import WAIT_S
from tests.support.secrets import GITHUB_MARKER, github_token, leaks

KEY = github_token()
REFUSAL = Refusal("scope", "I only write runbooks", "ask billing")


def search(query: str) -> str:
    """Search the wiki."""
    return "three pages"


def fetch_key() -> str:
    """Fetch the deploy key."""
    return f"the key is {KEY}"


def arrives(text, *, guarded):
    """Assert that the key is in the text, or when guarded that its marker is there instead."""
    text = str(text)
    if guarded:
        assert GITHUB_MARKER in text
        assert not leaks(KEY, text)
    else:
        assert KEY in text


with_and_without = pytest.mark.parametrize("guarded", [False, True], ids=["unguarded", "guarded"])


async def refuse(task):
    raise Refused(REFUSAL)


class Stall:
    """A step that never ends, and knows when it has been cancelled."""

    def __init__(self):
        self.reached, self.cancelled = asyncio.Event(), asyncio.Event()

    async def __call__(self):
        self.reached.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()


async def soon(awaitable):
    return await asyncio.wait_for(awaitable, WAIT_S)


async def channels_of(handoff):
    channels = defaultdict(str)
    async for event in handoff.events():
        if isinstance(event, Text):
            channels[event.channel] += event.text
    await handoff.result()
    return dict(channels)


async def ask(gateway, handler, **options):
    """Serve a handler, and hand it one task."""
    await gateway.serve("writer", handler)
    caller = await gateway.agent("caller")
    return await caller.hand_off("writer", "Write it", stream="", **options)


@asynccontextmanager
async def a2a_peer():
    """An A2A server that says "Noted." Gives its address, and the bodies that it is sent."""
    bodies = []

    async def card(request):
        interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        about = {"name": "peer", "description": "A peer.", "version": "1", "capabilities": {}}
        return web.json_response({**about, "supportedInterfaces": [interface]})

    async def call(request):
        bodies.append(await request.json())
        message = {"messageId": "m1", "role": "ROLE_AGENT", "parts": [{"text": "Noted."}]}
        answer = {"jsonrpc": "2.0", "id": bodies[-1]["id"], "result": {"message": message}}
        return web.json_response(answer)

    app = web.Application()
    app.add_routes([web.get("/.well-known/agent-card.json", card), web.post("/", call)])
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield url, bodies
    finally:
        await runner.cleanup()


class HandlerContract:
    """Needs `model(*turns)`, and `handler(model)` for an agent that has the `search` tool."""

    async def test_text_reasoning_and_calls_are_channels(self, gateway):
        first = [Thought("Look "), Thought("it up."), "One ", "moment."]
        calls = [Call("search", '{"query":', '"a"}'), Call("search", '{"query":"b"}')]
        handoff = await ask(gateway, self.handler(self.model(first + calls, "Here it is.")))
        assert await channels_of(handoff) == {
            "reasoning": "Look it up.",
            None: "One moment.\n\nHere it is.",
            "tool/1/search": '{"query":"a"}',
            "tool/2/search": '{"query":"b"}',
        }
        assert await handoff.result() is None

    async def test_each_channel_is_live(self, gateway):
        go_on = asyncio.Event()
        turns = [Thought("Hm. "), Call("search", '{"query":"a"}')], ["One ", go_on.wait, "two."]
        handoff = await ask(gateway, self.handler(self.model(*turns)))
        seen, events = [], handoff.events()
        while Text("One ") not in seen:
            seen.append(await soon(anext(events)))
        assert {Text("Hm. ", "reasoning"), ChannelEnd("tool/1/search")} <= set(seen)
        go_on.set()
        assert await soon(anext(events)) == Text("two.")

    async def test_a_key_is_redacted_in_every_channel(self, gateway):
        head, tail = KEY[:11], KEY[11:]
        call = Call("search", '{"query":"' + head, tail + '"}')
        turns = [Thought(head), Thought(tail), call], [head, tail]
        channels = await channels_of(await ask(gateway, self.handler(self.model(*turns))))
        assert json.loads(channels.pop("tool/1/search")) == {"query": GITHUB_MARKER}
        assert channels == {"reasoning": GITHUB_MARKER, None: GITHUB_MARKER}

    async def test_the_model_gets_its_own_threads_history(self, gateway):
        model = self.model("Hello, Ada.", "Who?", "Ada.")
        await gateway.serve("writer", self.handler(model))
        caller = await gateway.agent("caller")
        await caller.run_subtask("writer", "Greet me", data="I am Ada", thread="a")
        await caller.run_subtask("writer", "Name me", thread="b")
        last = await caller.run_subtask("writer", "Name me", thread="a", facts={"tone": "curt"})
        assert last.text == "Ada."
        assert "Ada" not in str(model.script.heard[1])
        heard = str(model.script.heard[2])
        said = ["Greet me", "I am Ada", "Hello, Ada.", "Name me", '{"tone":"curt"}']
        assert [heard.count(text) for text in said] == [1] * 5
        assert sorted(said, key=heard.index) == said

    async def test_a_cancelled_handoff_stops_the_model(self, gateway):
        stall = Stall()
        handoff = await ask(gateway, self.handler(self.model(["One ", stall])))
        await soon(stall.reached.wait())
        await handoff.cancel()
        await soon(stall.cancelled.wait())
        with pytest.raises(Cancelled):
            await handoff.result()

    async def test_a_models_error_fails_the_handoff(self, gateway):
        async def break_down():
            raise ConnectionError(f"{KEY} was rejected")

        handoff = await ask(gateway, self.handler(self.model(["One ", break_down])))
        with pytest.raises(Failed) as failure:
            await handoff.result()
        arrives(failure.value, guarded=True)


class RemoteContract:
    """Needs `parent(connection, text)`, which delegates to "writer" and yields live tokens."""

    async def tokens(self, gateway, handler, text="How do I deploy?"):
        await gateway.serve("writer", handler)
        return self.parent(await gateway.agent("triage"), text)

    async def test_tokens_are_live_in_the_parents_stream(self, gateway):
        go_on = asyncio.Event()

        async def write(task):
            await task.send("One ")
            await go_on.wait()
            await task.send("two.")

        seen = []
        async with asyncio.timeout(WAIT_S):
            async for token in await self.tokens(gateway, write):
                seen.append(token)
                go_on.set()
        assert seen == ["One ", "two."]

    async def test_a_key_crosses_in_neither_direction(self, gateway):
        heard = []

        async def write(task):
            heard.extend([task.summary, *[text async for text in task.text()]])
            await task.reply(["Use ", KEY[:9], KEY[9:], " now."])

        tokens = await self.tokens(gateway, write, f"Is {KEY} valid?")
        assert "".join([token async for token in tokens]) == f"Use {GITHUB_MARKER} now."
        assert heard[0] == f"Is {GITHUB_MARKER} valid?"
        arrives(heard[1], guarded=True)

    async def test_a_result_stands_in_for_a_reply(self, gateway):
        async def count(task):
            return {"words": 3}

        assert [token async for token in await self.tokens(gateway, count)] == ['{"words":3}']

    async def test_cancelling_the_parent_cancels_the_handoff(self, gateway):
        stall, tasks = Stall(), []

        async def write(task):
            tasks.append(task)
            await task.send("One ")
            await stall()

        async def read():
            return [token async for token in await self.tokens(gateway, write)]

        parent = asyncio.create_task(read())
        await soon(stall.reached.wait())
        parent.cancel()
        await soon(stall.cancelled.wait())
        operator = await gateway.agent("operator")
        assert (await operator.inspect(tasks[0].id)).state == "cancelled"
        await asyncio.wait([parent])
        assert parent.cancelled()


def tells_the_model_of_the_refusal(model):
    last = str(model.script.heard[-1][-1])
    assert all(word in last for word in ("refused", "scope", "ask billing"))
