"""Real gateway processes and their store behind proxies, and the faults that befall them."""

import asyncio
import signal
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import aiohttp
import psutil

from tests.chaos.node import Node
from tests.chaos.proxy import Proxy
from tests.support.redis import RedisServer
from tests.support.secrets import random_text

OPERATOR_TOKEN = random_text(40, "operator")

# A quick heartbeat finds half-open sockets within a short run. All else is as it ships.
_CONFIG = """
limits.heartbeat_s = 2
rooms.team.members = ["*"]
upstreams.model = {{ url = "{model_url}", agents = ["*"] }}
"""
_STORE_TIMEOUT_S = 4
_DOWN_S = (0, 0.5)


class Cluster:
    def __init__(self, directory, nodes, front, redis=None, back=None):
        self.directory, self.nodes, self.front = directory, nodes, front
        self.redis, self.back = redis, back
        self.url = f"http://127.0.0.1:{front.port}"
        self.process_faults = [self.sigkill, self.sigterm]
        self.network_faults = [self.cut, self.half_open, self.lose_answers]
        if redis:
            self.process_faults += [self.kill_worker, self.restart_redis, self.pause_redis]
            self.network_faults += [self.lose_store_answers]

    async def sigkill(self, rng):
        await _restart(rng.choice(self.nodes[:2]), signal.SIGKILL, rng)

    async def sigterm(self, rng):
        await _restart(rng.choice(self.nodes[:2]), signal.SIGTERM, rng)

    async def kill_worker(self, rng):
        """Its supervisor is left to replace it."""
        rng.choice(await _some(lambda: [*filter(_listens, self.nodes[2].workers())], rng)).kill()

    async def cut(self, rng):
        for pipe in await _some_pipes(self.front, rng):
            pipe.cut()

    async def half_open(self, rng):
        for pipe in await _some_pipes(self.front, rng):
            pipe.silence(rng.uniform(0.1, 1.5), unaware="backend")

    async def lose_answers(self, rng):
        for pipe in await _some_pipes(self.front, rng):
            pipe.lose_answers(rng.uniform(0.05, 0.5))

    async def lose_store_answers(self, rng):
        for pipe in await _some_pipes(self.back, rng):
            pipe.lose_answers(rng.uniform(0.05, 0.5))

    async def restart_redis(self, rng):
        self.redis.kill()
        await asyncio.sleep(rng.uniform(*_DOWN_S))
        await asyncio.to_thread(self.redis.start)

    async def pause_redis(self, rng):
        """Now and then for so long that gateways give up on commands, which Redis then runs."""
        self.redis.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(_STORE_TIMEOUT_S + 0.5 if rng.random() < 0.2 else rng.uniform(0.1, 1))
        self.redis.process.send_signal(signal.SIGCONT)

    async def crash_everything(self):
        """Only the first gateway comes back."""
        for node in self.nodes:
            node.stop()
        if self.redis:
            self.redis.kill()
            await asyncio.to_thread(self.redis.start)
        await asyncio.to_thread(self.nodes[0].start)

    def as_operator(self):
        headers = {"Authorization": f"Bearer {OPERATOR_TOKEN}"}
        return aiohttp.ClientSession(self.nodes[0].url, headers=headers)

    def files(self):
        paths = [path for path in self.directory.rglob("*") if path.is_file()]
        return {str(path.relative_to(self.directory)): path.read_bytes() for path in paths}


@asynccontextmanager
async def cluster(directory, store, seed, model_url, planted=()):
    config = directory / "gateway.toml"
    config.write_text(_CONFIG.format(model_url=model_url))
    flags = ["--config", config]
    env = {"HANDOFF_OPERATOR_TOKEN": OPERATOR_TOKEN, "HANDOFF_SECRET": random_text(43, "secret")}
    env["TMPDIR"] = str(directory)  # A supervisor that is killed leaves its folder there.
    async with AsyncExitStack() as stack:
        redis = back = None
        if store == "redis":
            redis = stack.enter_context(RedisServer(directory / "redis", appendonly=True))
            back = await stack.enter_async_context(Proxy([redis.port]))
            flags += ["--store", f"redis://127.0.0.1:{back.port}/0?timeout={_STORE_TIMEOUT_S}"]
        nodes = [
            Node(directory / f"gateway{n}", [*flags, "--workers", workers], env, planted)
            for n, workers in enumerate([1, 1, 2] if redis else [1])
        ]
        for node in nodes:
            await asyncio.to_thread(node.start)
            stack.callback(node.stop)
        front = Proxy([node.port for node in nodes], seed, records=True)
        yield Cluster(directory, nodes, await stack.enter_async_context(front), redis, back)


async def _restart(node, number, rng):
    code = await asyncio.to_thread(node.stop, number)
    if code != (0 if number == signal.SIGTERM else -number):
        raise RuntimeError(f"a gateway exited with {code} on {number.name}:\n{node.log[-2000:]}")
    await asyncio.sleep(rng.uniform(*_DOWN_S))
    await asyncio.to_thread(node.start)


def _listens(worker):
    with suppress(psutil.Error):
        return any(each.status == psutil.CONN_LISTEN for each in worker.net_connections())


async def _some_pipes(proxy, rng):
    return await _some(lambda: proxy.pipes, rng)


async def _some(find, rng):
    """Mostly one, and never none, so that every fault that is counted has hit something."""
    async with asyncio.timeout(60):
        while not (found := find()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return rng.sample(found, 1 + int(len(found) * rng.random() ** 8))
