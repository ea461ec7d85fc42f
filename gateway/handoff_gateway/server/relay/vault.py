"""Keys that the gateway sends on an agent's behalf, so that the agent never holds one."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote_plus

from handoff_filters import Redactor
from handoff_filters.text import Transcoder
from handoff_gateway.config import ConfigError
from handoff_gateway.config.relays import Credential, Upstream
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.auth.access import SUBPROTOCOL
from handoff_gateway.server.auth.places import (
    AGENT_HEADER,
    BEARER,
    IN_RELAYS,
    KEY_PARAMETER,
    OFFERS,
    TOKEN_HEADER,
    Place,
)
from handoff_gateway.server.filtering.call import Call, log
from handoff_gateway.server.transport.socket import subprotocols

# Printable ASCII, as a header needs, and long enough for the scanner to know it again.
_USABLE = re.compile(r"[!-~][ -~]{4,8190}[!-~]")


def remove_tokens(call: Call) -> None:
    """Remove everything that could be a gateway token, so that no upstream sees one."""
    offers = subprotocols(call.headers)
    for place in IN_RELAYS:
        if place.header is None:
            remove_parameter(call, KEY_PARAMETER)
        elif place.header == OFFERS:
            offers = [offer for offer in offers if not offer.startswith(place.prefix)]
        else:
            call.headers.popall(place.header, None)
    if SUBPROTOCOL in offers:
        call.own_protocol = SUBPROTOCOL
    call.headers[OFFERS] = ", ".join(offer for offer in offers if offer != SUBPROTOCOL)
    for header in ("Cookie", TOKEN_HEADER, AGENT_HEADER):
        call.headers.popall(header, None)


def put_key(call: Call, place: Place, key: str) -> None:
    place = BEARER if place.header == OFFERS else place
    if place.header:
        call.headers[place.header] = place.prefix + key
    else:
        call.query = "&".join(filter(None, (call.query, f"key={quote(key, '')}")))


def remove_parameter(call: Call, name: str) -> None:
    """Remove a parameter from the query, leaving the others exactly as they were written."""
    pairs = call.query.split("&")
    call.query = "&".join(pair for pair in pairs if unquote_plus(pair.partition("=")[0]) != name)


def check_borrowing(upstreams: Mapping[str, Upstream], redactor: Redactor) -> None:
    for name, upstream in upstreams.items():
        if upstream.borrow:
            setting = f"upstreams.{name}.borrow"
            _check_echoes_are_hidden(setting, upstream)
            if not {*redactor.rule_names, "declared"}.issuperset(upstream.borrow):
                raise ConfigError(f"`{setting}` takes the names of rules; see `rules list`")


def _check_echoes_are_hidden(setting: str, upstream: Upstream) -> None:
    if upstream.scan == "requests" or upstream.on_risk == "observe":
        raise ConfigError(
            f"`{setting}`: its upstream's responses must be redacted, or an echo would "
            'give the key away; remove `scan = "requests"` or `on_risk = "observe"`'
        )


class Vault:
    """The configured keys. Raises ConfigError unless each can be read, and kept from agents."""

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
            _check_echoes_are_hidden(f"vault.{name}", upstream)
            for agent in entry.agents:
                if (other := holders.setdefault((entry.upstream, agent), name)) != name:
                    raise ConfigError(f"`vault.{name}` and `vault.{other}` are both for {agent}")
            self._read(name)
        self._holders = holders

    def admit(self, agent: str, upstream: str, call: Call, place: Place | None) -> str | None:
        """Put the agent's key, if any, in its token's place, and name the entry. May refuse."""
        name = self._holders.get((upstream, agent)) or self._holders.get((upstream, "*"))
        if name is None and not {agent, "*"} & set(self._upstreams[upstream].agents):
            message = "the config does not let you use this upstream"
            if self._upstreams[upstream].borrow:
                message += (
                    " without a loan, and no whole handle stands where a key goes, such as in "
                    "`Authorization: Bearer`; one in a body or in Basic credentials is not swapped"
                )
            raise GatewayError(Code.FORBIDDEN, message)
        values = self.guard(upstream, call)
        if name is None or place is None:  # A call with a ticket has no place for a key.
            return None
        entry = self._entries[name]
        put_key(call, Place(entry.header, entry.prefix) if entry.header else place, values[name])
        return name

    def guard(self, upstream: str, call: Call) -> dict[str, str]:
        """Keep the upstream's keys out of the call's response, and give them by entry."""
        values = {
            name: self._current(name)
            for name, entry in self._entries.items()
            if entry.upstream == upstream
        }
        call.guarded = tuple(values.values())
        return values

    def places(self, upstream: str) -> list[Place]:
        """Everywhere that a key for this upstream may go."""
        entries = (entry for entry in self._entries.values() if entry.upstream == upstream)
        return [*(Place(it.header, it.prefix) for it in entries if it.header), *IN_RELAYS]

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
                    text, _ = Transcoder().read(path.read_bytes(), final=True)
                    self._values[name] = changed, text.removeprefix("\ufeff").strip()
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
