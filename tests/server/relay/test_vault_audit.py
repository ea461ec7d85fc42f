"""The audit trail of the vault's keys."""

import asyncio
import json
import time

from handoff_gateway.core.audit import Audit
from handoff_gateway.server.relay import vault_audit
from handoff_gateway.store import open_store
from handoff_gateway.store.contract import Unavailable
from tests.support.secrets import GITHUB_MARKER, github_token
from tests.support.upstreams import recording


async def audited(site, count):
    async with asyncio.timeout(10):
        while True:
            records = (await site.gateway.audit.query(agent="writer")).records
            if len(records) >= count:
                return [(record.action, record.detail) for record in records]
            await asyncio.sleep(0.05)


async def test_a_call_is_recorded_without_its_content(site):
    await site.start(recording([]))
    await site.get(f"{site.url}/files/{github_token()}?q=private")
    detail = f"main: GET /v1/upstreams/model/files/{GITHUB_MARKER}"
    assert await audited(site, 1) == [("vault_use", detail)]


async def test_calls_do_not_wait_for_the_store_until_too_many_records_do(site, monkeypatch):
    failed = asyncio.Event()

    async def fail(changes):
        failed.set()
        raise Unavailable

    await site.start(recording([]))
    with monkeypatch.context() as patch:
        patch.setattr(vault_audit, "_MAX_UNWRITTEN", 2)
        patch.setattr(site.gateway.store, "commit", fail)
        answers = [await site.get() for _ in range(3)]
        await failed.wait()
    assert [response.status for response, _ in answers] == [200, 200, 503]
    assert json.loads(answers[2][1])["code"] == "store_unavailable"
    assert len(await audited(site, 2)) == 2


async def test_records_are_written_at_shutdown(site, net, monkeypatch):
    monkeypatch.setattr(vault_audit, "_DELAY_S", 3600)
    await site.start(recording([]))
    await site.get()
    await net.stack.aclose()
    store = await open_store(None, site.data)
    try:
        page = await Audit(store, time.time).query(agent="writer")
    finally:
        await store.close()
    assert [record.action for record in page.records] == ["vault_use"]
