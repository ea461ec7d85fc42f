from itertools import count

import pytest

from handoff_gateway.store import open_store
from tests.support.redis import RedisServer

_namespaces = count()


@pytest.fixture(scope="session")
def common_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def new_url(request):
    """Makes the URL of an empty store of the given kind."""

    def new_url(kind):
        if kind == "sqlite":
            return None
        return f"{request.getfixturevalue('common_redis').url}?namespace=n{next(_namespaces)}"

    return new_url


@pytest.fixture(params=["sqlite", "redis"])
def url(request, new_url):
    return new_url(request.param)


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
async def opened(data_dir):
    """Opens stores, and closes them after the test."""
    stores = []

    async def opened(url=None, directory=data_dir):
        stores.append(await open_store(url, directory))
        return stores[-1]

    yield opened
    for store in stores:
        await store.close()


@pytest.fixture
async def store(opened, url):
    return await opened(url)
