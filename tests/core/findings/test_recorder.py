import time

import pytest

from handoff_filters import Redactor
from handoff_gateway.config import parse_config
from handoff_gateway.core.findings import recorder as bounds
from handoff_gateway.core.findings.listing import Filter
from handoff_gateway.core.findings.records import Origin, Sighting
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.store import locate, open_store
from handoff_gateway.store.contract import Unavailable
from handoff_gateway.store.transfer import export_store, import_store
from tests.support.findings import listed, put
from tests.support.secrets import github_token, random_text


class Node:
    def __init__(self, store, **config):
        self.now = time.time()
        self.core = Gateway(parse_config(config), store, Redactor(), clock=lambda: self.now)
        self.findings = self.core.findings

    def see(self, text, sender="a", exposed=False):
        self.now += 1
        scanner = self.core.redactor.scanner()
        scanner.redact(text)
        (finding,) = scanner.findings
        origin = Origin("handoff", "request", sender, "b", "h1")
        self.findings.recorder.record(origin, Sighting(finding, "redacted", exposed))

    async def page(self, **filters):
        await self.findings.recorder.flush()
        return await self.findings.repository.records.page(Filter(**filters))

    async def records(self, **filters):
        return (await self.page(**filters))[0]


@pytest.fixture(params=["sqlite", "redis"])
async def start(request, tmp_path):
    url = request.getfixturevalue("redis_url") if request.param == "redis" else None
    nodes = []

    async def start(**config):
        nodes.append(Node(await open_store(url, tmp_path), **config))
        return nodes[0]

    yield start
    await nodes[0].core.close()


async def test_filters_are_answered_by_one_read_of_an_index(start, monkeypatch):
    node = await start()
    node.see(github_token(0), "rare", exposed=True)
    node.see(f"password=Zq8{random_text(12)}", "rare")
    middle = node.now
    for seed in range(1, 50):
        node.see(github_token(seed))
    *_, password, token = await node.records()
    reads, members = [], node.core.store.members

    async def counted(*arguments, **options):
        reads.append(found := await members(*arguments, **options))
        return found

    monkeypatch.setattr(node.core.store, "members", counted)
    for filters, wanted in [
        ({"rule": "password"}, [password]),
        ({"agent": "rare"}, [password, token]),
        ({"agent": "rare", "rule": "github-token"}, [token]),
        ({"agent": "b", "rule": "github-token", "exposed": True}, [token]),
        ({"fingerprint": token.fingerprint}, [token]),
        ({"handoff": "h1", "exposed": True}, [token]),
        ({"since": middle, "until": middle}, [password]),
    ]:
        reads.clear()
        assert await node.page(limit=5, **filters) == (wanted, None)
        assert list(map(len, reads)) == [len(wanted)]
    assert await node.records(agent="rare", exposed=False) == [password]


async def test_pages_leave_out_nothing_even_within_one_instant(start):
    node = await start()
    for seed in range(25):
        node.now -= 1
        node.see(github_token(seed))
    seen, cursor = await node.page(limit=10)
    while cursor:
        more, cursor = await node.page(limit=10, before=cursor)
        seen += more
    assert len(seen) == len({record.id for record in seen}) == 25


async def test_a_flood_is_counted_and_costs_others_no_fingerprint(start, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_PENDING_PER_SENDER", 5)
    monkeypatch.setattr(bounds, "MAX_PENDING", 10)
    node = await start()
    for seed in range(100):
        node.see(github_token(seed), "flooder")
    for seed in range(20):
        node.see(github_token(seed), f"agent-{seed}")
    records = await node.records()
    assert {(it.sender, it.count) for it in records if not it.fingerprint} == {
        ("flooder", 95),
        ("*", 16),
    }
    assert sum(record.count for record in records) == 120
    assert (await node.records(agent="agent-0"))[0].fingerprint


async def test_a_value_with_more_findings_than_a_scanner_lists_is_counted_in_full(gateway):
    await put(gateway, [github_token(0)] * 1200)
    assert sum(record["count"] for record in await listed(gateway)) == 1200


async def test_a_full_store_keeps_its_records_and_takes_exposures(start):
    node = await start(retention={"findings": 3})
    for seed in (*range(10), 0):
        node.see(github_token(seed))
        await node.records()
    node.see(github_token(11), exposed=True)
    counts = [(bool(it.fingerprint), it.exposed, it.count) for it in await node.records()]
    assert counts[:3] == [(True, True, 1), (True, False, 2), (False, False, 7)]
    assert len(counts) == 5


async def test_sightings_outlast_a_store_that_fails(start, monkeypatch):
    node = await start()

    async def fail(_):
        raise Unavailable

    node.see(github_token())
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(node.core.store, "commit", fail)
        await node.records()
    node.see(github_token())
    assert [record.count for record in await node.records()] == [2]


async def test_retention_goes_by_the_latest_sighting(start):
    node = await start(retention={"findings_s": 100})
    node.see(github_token(0), "gone", exposed=True)
    node.see(github_token(1))
    await node.records()
    node.now += 200
    node.see(github_token(1))
    await node.records()
    await node.core.maintenance.apply_retention()
    assert [record.count for record in await node.records()] == [2]
    assert await node.findings.repository.credentials.size() == 1
    assert await node.core.store.count("findings/exposed", "findings/agent=gone") == [0, 0]


async def test_records_and_allowances_are_exported_and_imported(tmp_path):
    old = Node(await open_store(None, tmp_path / "old"))
    old.see(github_token())
    records = await old.records()
    (credential,), _ = await old.findings.repository.credentials.page(Filter())
    await old.findings.allowlist.allow("operator", credential, "")
    await old.core.close()
    await export_store(locate(None, tmp_path / "old"), tmp_path / "export")
    await import_store(tmp_path / "export", locate(None, tmp_path / "new"))
    new = Node(await open_store(None, tmp_path / "new"))
    await new.core.start()
    assert await new.records(rule="github-token") == records
    assert list(new.findings.allowlist.entries) == [credential.fingerprint]
    await new.core.close()


async def test_a_node_with_another_secret_says_so(start_gateway, redis_url, monkeypatch, caplog):
    for secret in ("a", "a", "b"):
        assert "HANDOFF_SECRET" not in caplog.text
        monkeypatch.setenv("HANDOFF_SECRET", random_text(32, seed=secret))
        node = await start_gateway(server={"store": redis_url})
        await put(node, github_token())
        await listed(node)
    assert "give every node the same HANDOFF_SECRET" in caplog.text
