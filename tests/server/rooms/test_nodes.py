"""One room on two gateways that share a Redis."""

import asyncio

import pytest
from websockets.exceptions import InvalidStatus

from handoff_gateway.store.contract import Unavailable
from tests.server.rooms.helpers import KEY, join, receive, text_until, until_closed
from tests.support.gateway import eventually
from tests.support.redis import RedisServer
from tests.support.secrets import GITHUB_MARKER


@pytest.fixture
def start_nodes(start_room):
    async def start(url, **options):
        return [await start_room(server={"store": url}, **options) for _ in range(2)]

    return start


async def rejoin(node, agent):
    async def attempt():
        try:
            return await join(node, agent)
        except InvalidStatus as refusal:
            assert refusal.response.status_code == 503

    return await eventually(attempt)


async def test_each_sender_is_heard_once_and_in_order_on_both_nodes(start_nodes, redis_url):
    east, west = await start_nodes(redis_url)
    senders = {"ann": await join(east, "ann"), "bob": await join(west, "bob")}
    readers = [await join(east, "cat"), await join(west, "dan")]
    said = {name: [f"{name} {number} " for number in range(2000)] for name in senders}

    async def talk(name):
        for message in said[name]:
            await senders[name].send(message)

    await asyncio.gather(*map(talk, senders))
    for reader in readers:
        heard = [await receive(reader) for _ in range(4000)]
        assert {name: [m for m in heard if m.startswith(name)] for name in senders} == said


async def test_only_scanned_frames_cross(start_nodes, redis_url):
    east, west = await start_nodes(redis_url)
    ann, bob = await join(east, "ann"), await join(west, "bob")
    large = [bytes([0, 255, number]) * 300_000 for number in range(3)]  # More than the outbox.
    for message in (*large, f"use {KEY[:9]}", f"{KEY[9:]} or ghp_ab"):
        await ann.send(message)
    await ann.close()
    assert [await receive(bob) for _ in large] == large
    assert await text_until(bob, "ab") == f"use {GITHUB_MARKER} or ghp_ab"


async def test_failed_publish_closes_members_on_both_nodes(start_nodes, redis_url, monkeypatch):
    east, west = await start_nodes(redis_url)
    ann, bob = await join(east, "ann"), await join(west, "bob")

    async def fail_once(*_):
        monkeypatch.undo()
        raise Unavailable

    monkeypatch.setattr(east.core.bus, "publish", fail_once)
    await ann.send("lost ")
    assert await until_closed(ann) == ([], 4002)
    assert await until_closed(bob) == ([], 4002)


async def test_dropped_subscription_closes_members_and_the_room_recovers(start_nodes, tmp_path):
    with RedisServer(tmp_path) as redis:
        east, west = await start_nodes(redis.url)
        members = await join(east, "ann"), await join(west, "bob")
        redis.command("CLIENT", "KILL", "TYPE", "pubsub")
        assert [await until_closed(member) for member in members] == [([], 4002)] * 2
        ann, bob = await rejoin(east, "ann"), await rejoin(west, "bob")
        await ann.send("again ")
        assert await receive(bob) == "again "


async def test_quiet_member_is_told_of_an_outage_while_it_lasts(start_room, tmp_path):
    with RedisServer(tmp_path) as redis:
        node = await start_room(server={"store": redis.url}, limits={"heartbeat_s": 0.5})
        ann = await join(node, "ann")
        redis.kill()
        assert await until_closed(ann) == ([], 4002)
