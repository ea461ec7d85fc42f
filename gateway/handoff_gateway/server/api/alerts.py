"""Posts alerts, signed as the Standard Webhooks specification says."""

import asyncio
import base64
import binascii
import hmac
import os
import time
from collections.abc import AsyncIterator
from functools import partial

import aiohttp
from aiohttp import web

from handoff_gateway.config import Config, ConfigError
from handoff_gateway.config.alerts import Alert
from handoff_gateway.core.findings.alerts import POST_TIMEOUT_S
from handoff_gateway.core.secret import Secret
from handoff_gateway.server.api.routes import GATEWAY

_KEY_PREFIX = "whsec_"


def install(app: web.Application) -> None:
    check_keys(app[GATEWAY].config)
    app.cleanup_ctx.append(_delivering)


def check_keys(config: Config) -> None:
    for number, target in enumerate(config.alerts):
        if target.secret_env and not _key_in(os.environ.get(target.secret_env, "")):
            message = f"that variable must hold `{_KEY_PREFIX}` and a key in base64"
            raise ConfigError(f"`alerts[{number}].secret_env`: {message}")


def signing_key(secret: Secret) -> str:
    """What a receiver verifies with, unless its table names a key."""
    return _KEY_PREFIX + base64.b64encode(secret.derive_key("alerts")).decode()


def _key_in(text: str) -> bytes:
    try:
        return base64.b64decode(text.strip().removeprefix(_KEY_PREFIX).encode(), validate=True)
    except (binascii.Error, UnicodeError):
        return b""


async def _delivering(app: web.Application) -> AsyncIterator[None]:
    gateway = app[GATEWAY]
    task = gateway.background.spawn(gateway.findings.alerts.deliver(partial(_post, gateway.secret)))
    yield
    task.cancel()
    await asyncio.wait([task])


async def _post(secret: Secret, target: Alert, alert_id: str, body: bytes) -> str | None:
    key = _key_in(os.environ[target.secret_env] if target.secret_env else signing_key(secret))
    now = str(int(time.time()))
    signature = hmac.digest(key, f"{alert_id}.{now}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "webhook-id": alert_id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    timeout = aiohttp.ClientTimeout(total=POST_TIMEOUT_S)
    try:
        async with aiohttp.request(
            "POST", target.url, data=body, headers=headers, timeout=timeout, allow_redirects=False
        ) as response:
            return None if 200 <= response.status < 300 else f"HTTP {response.status}"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return type(error).__name__  # Its message may quote the URL.
