import asyncio
import base64
import hmac
import json

import pytest

from handoff_gateway.config import ConfigError, parse_config
from handoff_gateway.core.findings import alerts
from tests.support.findings import ask, listed, put, say
from tests.support.gateway import eventually
from tests.support.secrets import github_token, random_text

PASSWORD = "Zq8" + random_text(13, seed=99)


async def drained(node):
    async def is_empty():
        await listed(node)
        return await node.core.store.count("alerts") == [0]

    await eventually(is_empty)


def is_signed(request, key):
    headers, body = request
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    digest = hmac.digest(base64.b64decode(key.removeprefix("whsec_")), signed, "sha256")
    return headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"


async def test_a_credential_alerts_once_and_again_when_it_is_exposed(start_pair, webhook):
    pair = await start_pair(alerts=[{"url": webhook.url}])
    text = f"password={PASSWORD}"
    await pair.near.token("researcher")
    await asyncio.gather(put(pair.near, text, "a"), put(pair.far, text, "b"))
    await asyncio.gather(drained(pair.near), drained(pair.far))
    await pair.restart()
    await put(pair.far, text, "c")
    await drained(pair.far)
    first = await webhook.next()
    assert len(webhook.requests) == 1
    assert (first["from"], first["exposed"]) == ("researcher", False)
    assert first["fingerprint"] in first["text"]

    caller, _ = await pair.accepted(on_risk="redact")
    await say(caller, f"Try {PASSWORD}. ", f"I mean {text} there.")
    await drained(pair.near)
    second = await webhook.next()
    assert (second["fingerprint"], second["exposed"]) == (first["fingerprint"], True)
    assert len(webhook.requests) == 2
    key = (await ask(pair.far, "GET", "/signing-key"))["key"]
    assert all(is_signed(request, key) for request in webhook.requests)


@pytest.mark.parametrize(
    ("settings", "rules"),
    [
        ({}, ["github-token", "password"]),
        ({"rules": ["git*"]}, ["github-token"]),
        ({"confidence": "high"}, ["github-token"]),
        ({"exposed": True}, []),
    ],
)
async def test_filters(start_gateway, webhook, settings, rules):
    gateway = await start_gateway(alerts=[{"url": webhook.url, **settings}])
    await put(gateway, [github_token(), "password=hunter2"])
    await drained(gateway)
    assert sorted(json.loads(body)["rule"] for _, body in webhook.requests) == rules


async def test_retries_are_bounded_and_keep_the_id(start_gateway, webhook, monkeypatch, caplog):
    monkeypatch.setattr(alerts, "RETRY_AFTER_S", (0, 0))
    monkeypatch.setenv("HOOK_KEY", key := f"whsec_{random_text(32)}")
    gateway = await start_gateway(alerts=[{"url": webhook.url, "secret_env": "HOOK_KEY"}])
    webhook.statuses = [500, 302, 503, 500]
    await put(gateway, github_token())
    await drained(gateway)
    assert len(webhook.requests) == 3
    assert len({headers["webhook-id"] for headers, _ in webhook.requests}) == 1
    assert is_signed(webhook.requests[-1], key)
    assert "(HTTP 503); giving up" in caplog.text
    assert "private-path" not in caplog.text
    assert b"private-path" not in gateway.stored_bytes()


async def test_a_failed_alert_outlasts_a_restart(start_gateway, webhook, caplog):
    gateway = await start_gateway(alerts=[{"url": webhook.url}])
    webhook.statuses = [500]
    await put(gateway, github_token())
    first = await webhook.next()

    async def has_failed():
        return "tried again" in caplog.text

    await eventually(has_failed)
    await gateway.restart()
    assert await webhook.next() == first


async def test_a_dead_receiver_holds_up_nothing_and_its_queue_is_bounded(
    start_gateway, serve, webhook, monkeypatch, caplog
):
    monkeypatch.setattr(alerts, "MAX_QUEUED", 3)
    monkeypatch.setattr(alerts, "POST_TIMEOUT_S", 600)

    async def hang(_):
        await asyncio.Future()

    gateway = await start_gateway(alerts=[{"url": await serve(hang)}, {"url": webhook.url}])
    for seed in range(6):
        await put(gateway, github_token(seed))
        assert len(await listed(gateway)) == seed + 1
        await webhook.next()
    assert caplog.text.count("its queue is full") == 1


async def test_bad_settings_are_named(start_gateway, webhook):
    with pytest.raises(ConfigError, match=r"`url` must look like .*alerts\[0\]"):
        parse_config({"alerts": [{"url": "hooks.example.com"}]})
    with pytest.raises(ConfigError, match=r"alerts\[0\].secret_env"):
        await start_gateway(alerts=[{"url": webhook.url, "secret_env": "NOT_SET_ANYWHERE"}])
