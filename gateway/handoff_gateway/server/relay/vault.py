"""Keys that the gateway sends on an agent's behalf, so that the agent never holds one."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_plus

from handoff_gateway.config import ConfigError
from handoff_gateway.config.relays import Credential, Upstream
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.filtering.call import Call, log
from handoff_gateway.server.relay import headers

_KEY_HEADERS = ("X-Api-Key", "X-Goog-Api-Key", "Api-Key")
_OFFERS = "Sec-WebSocket-Protocol"
# A browser cannot set a WebSocket's headers, so it offers its key as a subprotocol.
_OPENAI_OFFER, _GATEWAY_OFFER, _GATEWAY_PROTOCOL = (
    "openai-insecure-api-key.",
    "bearer.",
    "handoff.v1",
)
# Printable ASCII, as a header needs, and long enough for the scanner to know it again.
_USABLE = re.compile(r"[!-~][ -~]{4,8190}[!-~]")


class Slot(NamedTuple):
    """Where a client put its gateway token: a header and a prefix, or else `?key=`."""

    token: str
    header: str | None
    prefix: str = ""


_BEARER = Slot("", "Authorization", "Bearer ")


def take_token(call: Call) -> Slot | None:
    """Remove everything that could be a gateway token from a call, and return the first."""
    found = []
    for value in call.headers.popall("Authorization", ()):
        scheme, _, token = value.partition(" ")
        found.append(
            Slot(token.strip(), "Authorization", f"{scheme} ")
            if token
            else Slot(scheme, "Authorization")
        )
    for header in _KEY_HEADERS:
        found += (Slot(value, header) for value in call.headers.popall(header, ()))
    found += (Slot(unquote_plus(value), None) for value in take_parameter(call, "key"))
    offers = []
    for offer in headers.subprotocols(call.headers):
        if offer.startswith((_OPENAI_OFFER, _GATEWAY_OFFER)):
            found.append(_BEARER._replace(token=offer.partition(".")[2]))
        elif offer == _GATEWAY_PROTOCOL:
            call.own_protocol = offer
        else:
            offers.append(offer)
    call.headers[_OFFERS] = ", ".join(offers)
    call.headers.popall("Cookie", None)
    return found[0] if found else None


def take_parameter(call: Call, name: str) -> list[str]:
    """Remove a parameter from the query, leaving the others exactly as they were written."""
    pairs = [(pair, *pair.partition("=")[::2]) for pair in call.query.split("&")]
    call.query = "&".join(pair for pair, key, _ in pairs if unquote_plus(key) != name)
    return [value for _, key, value in pairs if unquote_plus(key) == name]


class Vault:
    """Raises ConfigError unless every entry can be read, and kept from its agents."""

    def __init__(
        self, entries: Mapping[str, Credential], upstreams: Mapping[str, Upstream]
    ) -> None:
        self._entries = entries
        self._upstreams = upstreams
        self._values: dict[str, tuple[int, str]] = {}
        holders: dict[tuple[str, str], str] = {}
        for name, entry in entries.items():
            upstream = upstreams.get(entry.upstream)
            if upstream is None:
                raise ConfigError(f"`vault.{name}.upstream` names no table in `upstreams`")
            if upstream.scan == "requests" or upstream.on_risk == "observe":
                raise ConfigError(
                    f"`vault.{name}`: its upstream's responses must be redacted, or an echo would "
                    'give the key away; remove `scan = "requests"` or `on_risk = "observe"`'
                )
            for agent in entry.agents:
                if (other := holders.setdefault((entry.upstream, agent), name)) != name:
                    raise ConfigError(f"`vault.{name}` and `vault.{other}` are both for {agent}")
            self._read(name)
        self._holders = holders

    def admit(self, agent: str, upstream: str, call: Call, slot: Slot | None) -> str | None:
        """Give the call the agent's key, if any, and name its entry. Raises if it may not go."""
        name = self._holders.get((upstream, agent)) or self._holders.get((upstream, "*"))
        if name is None and not {agent, "*"} & set(self._upstreams[upstream].agents):
            raise GatewayError(Code.FORBIDDEN, "the config does not let you use this upstream")
        values = {
            each: self._current(each)
            for each, entry in self._entries.items()
            if entry.upstream == upstream
        }
        call.guarded = tuple(values.values())
        if name is None:
            return None
        entry, place = self._entries[name], slot or _BEARER
        if entry.header:
            call.headers[entry.header] = entry.prefix + values[name]
        elif place.header:
            call.headers[place.header] = place.prefix + values[name]
        else:
            call.query = "&".join(filter(None, (call.query, f"key={quote(values[name], '')}")))
        return name

    def _current(self, name: str) -> str:
        try:
            return self._read(name)
        except ConfigError as error:
            log.error("%s", error)
            message = "the upstream's credential cannot be read; the gateway's log says why"
            raise GatewayError(Code.CREDENTIAL_UNAVAILABLE, message) from None

    def _read(self, name: str) -> str:
        """The key as it is now: a file that has changed is read again, so it can be rotated."""
        entry = self._entries[name]
        if entry.file:
            source, path = "its file", Path(entry.file)
            try:
                changed = path.stat().st_ctime_ns
                if self._values.get(name, (None,))[0] != changed:
                    text = path.read_text("utf-8-sig", errors="replace")
                    self._values[name] = changed, text.strip()
            except OSError as error:
                raise ConfigError(
                    f"`vault.{name}`: cannot read its file: {error.strerror}"
                ) from None
            value = self._values[name][1]
        else:
            # The variable is not named, since a key pasted in its place is an easy mistake.
            source, value = (
                "the variable that `env` names",
                os.environ.get(entry.env or "", "").strip(),
            )
        if not value:
            raise ConfigError(f"`vault.{name}`: {source} is empty or not set")
        if not _USABLE.fullmatch(value):
            raise ConfigError(
                f"`vault.{name}`: {source} must be one line of 6 or more ASCII characters"
            )
        return value
