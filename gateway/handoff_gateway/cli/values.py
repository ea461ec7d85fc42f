"""The types of arguments that are more than a word."""

import math
import re
import time
from datetime import datetime
from typing import Any

import click

from handoff_gateway.protocol.codec import decode_json
from handoff_gateway.protocol.errors import GatewayError

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?)([smhd]?)")


def parse_json(text: str) -> Any:
    try:
        return decode_json(text)
    except GatewayError as error:
        raise click.BadParameter(error.message) from None


def duration(text: str) -> float:
    """Seconds, from `90`, `90s`, `15m`, `2h` or `7d`."""
    match = _DURATION.fullmatch(text.strip())
    if not match or not 0 < float(match[1]) < math.inf:
        raise click.BadParameter("write a number of seconds above 0, or such as 15m, 2h or 7d")
    return float(match[1]) * _UNITS[match[2]]


def moment(text: str) -> float:
    """Unix time, from how long ago or from ISO 8601, which is local unless it has an offset."""
    if (match := _DURATION.fullmatch(text.strip())) and match[2]:
        return max(0.0, time.time() - duration(text))
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "write how long ago, as 2h, or a time, as 2030-01-31T09:00"
        ) from None


def parameter(text: str) -> tuple[str, Any]:
    """`NAME=TEXT`, or `NAME:=JSON`, so that a version such as 1.10 is never taken for a number."""
    name, equals, value = text.partition("=")
    if not equals or name in ("", ":"):
        raise click.BadParameter("write NAME=TEXT or NAME:=JSON")
    return (name[:-1], parse_json(value)) if name.endswith(":") else (name, value)
