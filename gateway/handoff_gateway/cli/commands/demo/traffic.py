"""Sample traffic: a small team of agents that does a little of everything that a gateway sees."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, NoReturn

import aiohttp

from handoff_gateway.cli.commands.demo import samples
from handoff_gateway.client import (
    Agent,
    GatewayError,
    HandoffError,
    Refusal,
    Refused,
    Subtask,
    Task,
    connect,
)
from handoff_gateway.protocol.envelope import OnRisk

_ROLES = {
    "planner": ("Breaks goals into tasks", ["planning"]),
    "researcher": ("Reads logs and code", ["research"]),
    "writer": ("Drafts notes and posts", ["writing", "translation"]),
    "reviewer": ("Checks drafts", ["review"]),
    "coordinator": ("Splits a report among others", ["planning"]),
    "deployer": ("Ships releases", ["deploy"]),
    "coder": ("Pairs on fixes", ["code"]),
    "renderer": ("Makes thumbnails", ["images"]),
}
_TOKEN_S = 0.05
_BETWEEN_SCENES_S = 1.2
_MAX_SCENES = 8
_PATIENCE_CHARS = 60


def config(model_url: str) -> dict[str, Any]:
    """The tables of the configuration that this traffic needs."""
    return {
        "queues": {"thumbnails": {"max_deliveries": 2, "lease_s": 10}},
        "agents": {
            "planner": {"read": ["plans/*"], "write": ["plans/*"]},
            "writer": {"read": ["plans/*"]},
        },
        "upstreams": {"model": {"url": model_url, "agents": ["*"]}},
        "rooms": {"standup": {"members": ["*"]}},
        "retention": {"handoffs_s": 3600, "audit_s": 3600, "findings_s": 3600},
    }


async def keep_busy(
    url: str, token_for: Callable[[str], Awaitable[str]], *, speed: float = 1.0, seed: int = 0
) -> NoReturn:
    """Play every scene once, and then at random until cancelled."""
    async with AsyncExitStack() as stack:
        agents, tokens = {}, {name: await token_for(name) for name in _ROLES}
        for name, (description, capabilities) in _ROLES.items():
            agent = await stack.enter_async_context(connect(url, token=tokens[name]))
            await agent.register(description=description, capabilities=capabilities)
            agents[name] = agent
        headers = {"Authorization": f"Bearer {tokens['researcher']}"}
        http = await stack.enter_async_context(aiohttp.ClientSession(url, headers=headers))
        await _Team(agents, http, random.Random(seed), speed).play()


class _Team:
    def __init__(
        self,
        agents: dict[str, Agent],
        http: aiohttp.ClientSession,
        rng: random.Random,
        speed: float,
    ) -> None:
        self._http = http
        self._agents = agents
        self._rng = rng
        self._token_s = _TOKEN_S / speed
        self._between_s = _BETWEEN_SCENES_S / speed

    async def play(self) -> NoReturn:
        # What waits for a person is rare, so that it does not pile up.
        weights = {
            self._cutover: 14,
            self._exposure: 1,
            self._model_call: 14,
            self._conversation: 4,
            self._standup: 6,
            self._clean: 30,
            self._review: 1,
            self._report: 8,
            self._escalation: 1,
            self._dead_letter: 1,
            self._plan: 8,
            self._refusal: 4,
            self._redacted: 8,
            self._thumbnail: 14,
            self._blocked: 2,
        }
        agents, room = self._agents, asyncio.Semaphore(_MAX_SCENES)

        async def perform(scene: Callable[[], Awaitable[None]]) -> None:
            # Some scenes are meant to end badly, and an operator may cancel any.
            with suppress(HandoffError, GatewayError, aiohttp.ClientError):
                await scene()
            room.release()

        async with asyncio.TaskGroup() as group:
            group.create_task(agents["writer"].serve(self._write))
            group.create_task(agents["researcher"].serve(self._write))
            group.create_task(agents["reviewer"].serve(self._check, concurrency=32))
            group.create_task(agents["coordinator"].serve(self._coordinate))
            group.create_task(agents["coder"].serve(self._pair, concurrency=_MAX_SCENES))
            group.create_task(agents["deployer"].serve(self._deploy))
            group.create_task(agents["renderer"].serve(self._render, queue="thumbnails"))
            scenes = list(weights)
            while True:
                for scene in scenes:
                    await room.acquire()
                    group.create_task(perform(scene))
                    await asyncio.sleep(self._between_s * self._rng.uniform(0.4, 1.6))
                scenes = self._rng.choices(list(weights), list(weights.values()), k=100)

    async def _stream(self, to: str, sample: tuple[str, str], on_risk: OnRisk) -> None:
        summary, text = sample
        stream = samples.typed(text, self._token_s)
        await self._agents["researcher"].run_subtask(to, summary, stream=stream, on_risk=on_risk)

    async def _clean(self) -> None:
        await self._stream("writer", self._rng.choice(samples.CLEAN), "cutover")

    async def _cutover(self) -> None:
        await self._stream("writer", samples.leaky(self._rng), "cutover")

    async def _exposure(self) -> None:
        await self._stream("writer", samples.named_too_late(self._rng), "cutover")

    async def _model_call(self) -> None:
        is_leaky = self._rng.random() < 0.3
        _, text = samples.leaky(self._rng) if is_leaky else self._rng.choice(samples.CLEAN)
        body = {"stream": True, "messages": [{"role": "user", "content": text}]}
        async with self._http.post("/v1/upstreams/model/chat/completions", json=body) as response:
            await response.read()

    async def _standup(self) -> None:
        speaker = self._agents[self._rng.choice(["planner", "writer", "reviewer"])]
        async with speaker.room("standup") as room:
            await room.say(samples.typed(self._rng.choice(samples.CLEAN)[1], self._token_s))

    async def _conversation(self) -> None:
        talk = await self._agents["planner"].hand_off(
            "coder", "Pair on the failing deploy", conversation=True
        )
        await talk.ask(samples.typed("The deploy fails. Can you look?", self._token_s))
        await talk.say(samples.typed(samples.leaky(self._rng)[1], self._token_s))
        async for turn in talk.turns():
            heard = ""
            async for text in turn:
                if len(heard) <= _PATIENCE_CHARS < len(heard := heard + text):
                    await talk.interrupt()
            break
        await talk.ask(samples.typed("Just the fix, please.", self._token_s))
        await talk.end()
        await talk.result()

    async def _pair(self, task: Task) -> dict[str, bool]:
        for answer in ("Yes. What does its log say?", samples.CLEAN[2][1], "Rotate it, and rerun."):
            await task.hear()
            await task.say(samples.typed(answer, self._token_s))
        await task.hear()
        return {"fixed": True}

    async def _redacted(self) -> None:
        await self._stream("reviewer", samples.leaky(self._rng), "redact")

    async def _blocked(self) -> None:
        await self._stream("writer", samples.leaky(self._rng), "block")

    async def _review(self) -> None:
        summary, text = samples.leaky(self._rng)
        stream = samples.typed(text, self._token_s)
        await self._agents["writer"].hand_off("reviewer", summary, stream=stream, on_risk="review")

    async def _refusal(self) -> None:
        await self._agents["planner"].run_subtask("deployer", "Redesign the logo", data={})

    async def _escalation(self) -> None:
        release = f"2.4.{self._rng.randrange(20)}"
        await self._agents["planner"].hand_off(
            "deployer", f"Ship {release} to production", data={}, params={"release": release}
        )

    async def _thumbnail(self, kind: str = "png") -> None:
        image = f"upload-{self._rng.randrange(1000, 9999)}.{kind}"
        await self._agents["planner"].hand_off(
            "thumbnails", f"Make a thumbnail of {image}", mode="pull", data={"image": image}
        )

    async def _dead_letter(self) -> None:
        await self._thumbnail("tiff")

    async def _plan(self) -> None:
        key = f"plans/{self._rng.choice(['launch', 'migration', 'hiring'])}"
        plan = {"owner": "planner", "progress": self._rng.randrange(100), "blocked": False}
        if self._rng.random() < 0.3:
            plan["notes"] = samples.leaky(self._rng)[1]
        await self._agents["planner"].board.put(key, plan)
        await self._agents["writer"].board.get(key)

    async def _report(self) -> None:
        await self._agents["planner"].run_subtask(
            "coordinator",
            "Prepare the weekly report",
            data={"week": self._rng.randint(1, 52)},
            todo=["gather the facts", "draft", "review"],
        )

    async def _write(self, task: Task) -> dict[str, int]:
        request = "".join([text async for text in task.text()])
        answer = dict(samples.CLEAN).get(task.summary, "Noted. I have left the credential out.")
        await task.reply(samples.typed(answer, self._token_s))
        if task.parent:
            await task.run_subtask("reviewer", "Check this section", stream=answer)
        return {"words": len(request.split())}

    async def _check(self, task: Task) -> dict[str, bool]:
        async for _ in task.text():
            pass
        await task.reply(samples.typed("Clear and accurate. Approved.", self._token_s))
        return {"approved": True}

    async def _coordinate(self, task: Task) -> dict[str, int]:
        await task.accept()
        parts = zip(("researcher", "writer", "writer"), samples.CLEAN, strict=False)
        results = await task.run_subtasks(
            Subtask(to, summary, stream=samples.typed(text, self._token_s))
            for to, (summary, text) in parts
        )
        return {"sections": sum(result.error is None for result in results)}

    async def _deploy(self, task: Task) -> dict[str, str]:
        if "release" not in task.params:
            raise Refused(Refusal("scope", "I only ship releases.", "Ask a designer."))
        if task.attempt == 1:
            advice = "An operator can approve it by retrying."
            raise Refused(Refusal("policy", "Production is frozen.", advice, "escalation"))
        return {"shipped": task.params["release"]}

    async def _render(self, task: Task) -> dict[str, int]:
        await task.accept()
        await asyncio.sleep(self._token_s * 10)
        if task.data["image"].endswith(".tiff"):
            raise Refused(Refusal("precondition", "The image is damaged.", "", "retryable"))
        return {"bytes": self._rng.randrange(4000, 20000)}
