"""MCP's headers that repeat a part of the body. A server refuses a call in which they differ."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from multidict import CIMultiDict

from handoff_filters.messages import Guard, get, loads_or_none

_PARAMETER, _NAME = "mcp-param-", "mcp-name"
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")
_PLAIN = re.compile(r"(?! )[ -~]*(?<! )")


def match_headers(headers: CIMultiDict[str], guard: Guard, received: bytes, sent: bytes) -> None:
    """Make each header say what the redacted body does. One that repeats nothing is scanned."""
    names = {name.lower() for name in headers if name.lower().startswith((_PARAMETER, _NAME))}
    if not names:
        return
    old, new = (get(loads_or_none(body), ("params",)) for body in (received, sent))
    fields = list(_fields(old, new))
    for name in names:
        label = name.removeprefix(_PARAMETER)
        for header in headers.popall(name):
            value = _decode(header)
            same = [
                (key.lower() == label, now != was, now) for key, was, now in fields if was == value
            ]
            (clean,) = (max(same)[-1],) if same else guard.redact_json({label: value}).values()
            headers.add(name, header if clean == value else _encode(clean))
    guard.check()


def _fields(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, str, str]]:
    """Each field's name, and its value as a header before and after redaction."""
    if isinstance(old, dict) and isinstance(new, dict):
        for (name, was), now in zip(old.items(), new.values(), strict=False):
            yield from _fields(was, now, name)
    elif isinstance(old, str | int):
        yield key, _spelled(old), _spelled(new)


def _spelled(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _decode(header: str) -> str:
    try:
        encoded = _ENCODED.fullmatch(header)
        return base64.b64decode(encoded[1]).decode() if encoded else header
    except ValueError:
        return header


def _encode(value: str) -> str:
    if _PLAIN.fullmatch(value) and not _ENCODED.fullmatch(value):
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="
