import logging
import subprocess
import uuid

import pytest

from tests.support import needs
from tests.support.gateway import Node, Pair
from tests.support.redis import RedisServer


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(shared_redis):
    """An empty store, for any number of gateways."""
    return f"{shared_redis.url}?namespace={uuid.uuid4().hex}"


@pytest.fixture
def expected_errors():
    """Add the start of any error that the gateway is meant to log. Others fail the test."""
    return ["the store is unavailable"]


@pytest.fixture
async def start_gateway(tmp_path, caplog, expected_errors):
    """Start a gateway from config tables, given as keyword arguments."""
    nodes, tokens = [], {}

    async def start(**config):
        node = Node(tmp_path / f"data{len(nodes)}", tokens, **config)
        await node.start()
        nodes.append(node)
        return node

    yield start
    for node in nodes:
        await node.close_clients()
    for node in nodes:
        await node.stop()
    errors = [
        record.getMessage()
        for record in [*caplog.get_records("call"), *caplog.records]
        if record.levelno >= logging.ERROR and record.name in ("handoff_gateway", "asyncio")
    ]
    assert [error for error in errors if not error.startswith(tuple(expected_errors))] == []


@pytest.fixture
async def gateway(start_gateway):
    return await start_gateway()


@pytest.fixture(params=["sqlite", "redis"])
def start_pair(request, start_gateway):
    store = request.getfixturevalue("redis_url") if request.param == "redis" else None

    async def start(**config):
        if store is None:
            node = await start_gateway(**config)
            return Pair(node, node)
        config["server"] = {"store": store}
        return Pair(await start_gateway(**config), await start_gateway(**config))

    return start


@pytest.fixture
async def pair(start_pair):
    return await start_pair()


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A leaf for a public name, signed by an authority that is not in the file, and its key."""
    folder = tmp_path_factory.mktemp("tls")
    request = [needs.program("openssl"), "req", "-x509", "-nodes", "-newkey", "rsa:2048"]
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=gateway.example -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key",
    ):
        subprocess.run([*request, *options.split()], cwd=folder, check=True, capture_output=True)
    return {"tls_cert": str(folder / "cert.pem"), "tls_key": str(folder / "key.pem")}


@pytest.fixture(params=["1", "0"], ids=["fast", "plain"])
def both_paths(request, monkeypatch):
    """Run the test with the transport's fast paths on, and again with them off."""
    monkeypatch.setenv("HANDOFF_FAST_PATHS", request.param)
