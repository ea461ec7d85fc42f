"""A real gateway process whose store fails, or which is stopped, while agents are at work."""

import asyncio
import resource
import signal
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial

import aiohttp
import pytest
from websockets.asyncio.client import connect as connect_socket
from websockets.exceptions import ConnectionClosed

from handoff_gateway import GatewayError, connect
from tests.support import needs
from tests.support.gateway import Wire, eventually, text_of
from tests.support.process import GatewayProcess
from tests.support.redis import RedisServer
from tests.support.secrets import GITHUB_MARKER, github_token

KEY = github_token()
BULK = "🙂" * 150_000  # More than fits in the space that the store's files have already.


async def readiness(gateway):
    async with aiohttp.request("GET", f"{gateway.url}/readyz") as response:
        return response.status, (await response.json()).get("code")


@asynccontextmanager
async def wires(gateway, *names):
    async with AsyncExitStack() as stack:
        opened = []
        for name in names:
            url = f"ws://127.0.0.1:{gateway.port}/v1/ws?agent={name}"
            opened.append(Wire(await stack.enter_async_context(connect_socket(url, proxy=None))))
            await opened[-1].expect("hello")
        yield opened


async def ride_out(gateway, outage):
    """Stream through an outage that begins in the middle of a key and outlasts the `end`."""

    async def is_refusing(agent):
        with pytest.raises(GatewayError) as refused:
            await agent.board.put("output/caller/note", BULK)
        assert (refused.value.code, refused.value.retryable) == ("store_unavailable", True)
        return await readiness(gateway) == (503, "store_unavailable")

    async def finish(handoff):
        await handoff.send(f"{KEY[10:]} {BULK}")
        await handoff.end()

    async def is_ready():
        return await readiness(gateway) == (200, None)

    async with (
        connect(gateway.url, name="caller") as caller,
        connect(gateway.url, name="callee") as callee,
    ):
        handoff = await caller.hand_off("callee", "Read it", on_risk="redact")
        task = await anext(callee.inbox())
        await handoff.send(f"Before {KEY[:10]}")
        texts = task.text()
        first = await anext(texts)

        with outage:
            await eventually(partial(is_refusing, caller))
            ending = asyncio.create_task(finish(handoff))
            await asyncio.wait([ending], timeout=1)
            assert not ending.done()

        await eventually(is_ready)
        await ending
        assert first + "".join([text async for text in texts]) == f"Before {GITHUB_MARKER} {BULK}"
        await task.complete("read")
        assert await handoff.result() == "read"
        assert (await caller.board.put("output/caller/note", "late")).version == 1
    assert "Traceback" not in gateway.log


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 8 MB, or None where this user may not mount one."""
    (disk := tmp_path / "disk").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]
    if subprocess.run(command, capture_output=True).returncode:
        yield None
        return
    yield disk
    subprocess.run(["umount", disk], check=True)


@contextmanager
def filled(disk):
    with (disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(4096))
    yield
    (disk / "filler").unlink()


@contextmanager
def no_file_may_grow(gateway):
    if not hasattr(resource, "prlimit"):
        needs.missing("neither mount nor prlimit can stand in for a full disk")
    size = max(path.stat().st_size for path in gateway.data_dir.glob("*-wal"))
    pid, limit = gateway.process.pid, resource.RLIMIT_FSIZE
    before = resource.prlimit(pid, limit, (size, resource.getrlimit(limit)[1]))
    yield
    resource.prlimit(pid, limit, before)


async def test_full_disk_is_reported_and_loses_nothing(small_disk, tmp_path):
    with GatewayProcess((small_disk or tmp_path) / "data", "--open") as gateway:
        await ride_out(gateway, filled(small_disk) if small_disk else no_file_may_grow(gateway))


async def test_unreachable_redis_is_reported_and_loses_nothing(tmp_path):
    @contextmanager
    def redis_down():
        redis.kill()
        yield
        redis.start()

    with (
        RedisServer(tmp_path / "redis", appendonly=True) as redis,
        GatewayProcess(tmp_path / "data", "--open", "--store", redis.url) as gateway,
    ):
        await ride_out(gateway, redis_down())


async def test_sigterm_says_to_reconnect_and_commits_all_that_was_forwarded(tmp_path):
    with GatewayProcess(tmp_path, "--open") as gateway:
        async with wires(gateway, "caller", "callee") as (caller, callee):
            await caller.ask("open", id="h", to="callee", summary="Read it")
            await callee.ask("accept", id="h")
            await caller.ask("put", key="output/caller/note", value="kept")
            await caller.send("chunk", id="h", text="just in time")
            await callee.until("chunk")

            gateway.process.send_signal(signal.SIGTERM)

            for wire in (caller, callee):
                with pytest.raises(ConnectionClosed) as closed:
                    await wire.next()
                assert closed.value.rcvd.code == 1012
            with suppress(aiohttp.ClientConnectionError):
                assert await readiness(gateway) == (503, "draining")
        assert await asyncio.to_thread(gateway.process.wait, 60) == 0

        async with wires(gateway.start(), "caller", "callee") as (caller, callee):
            assert (await caller.ask("get", key="output/caller/note"))["value"] == "kept"
            await callee.send("resume", id="h", after=0)
            assert text_of(await callee.until("chunk")) == "just in time"


async def test_deadline_and_grace_time_outlive_their_process(tmp_path):
    (config := tmp_path / "gateway.toml").write_text("[limits]\ngrace_s = 1\n")
    with GatewayProcess(tmp_path / "data", "--open", "--config", config) as gateway:
        async with wires(gateway, "caller") as (caller,):
            envelope = {"to": "callee", "summary": "Wait"}
            await caller.ask("open", id="unended", **envelope)
            await caller.ask("open", id="late", mode="push", data=1, timeout_s=2, **envelope)
            gateway.kill()

        async with wires(gateway.start(), "caller") as (caller,):
            for handoff_id, code in (("late", "timed_out"), ("unended", "disconnected")):
                await caller.send("resume", id=handoff_id, reply=True)
                *_, outcome = await caller.until("outcome", id=handoff_id)
                assert outcome["error"]["code"] == code
