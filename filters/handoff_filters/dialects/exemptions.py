"""What a client and its upstream need unchanged, whatever it looks like to the scanner.

A login is named by its path from the message's root, so that the same field in a prompt, a call's
arguments or a tool's result is still scanned.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from handoff_filters.dialects.paths import Place, find, steps
from handoff_filters.dialects.spec import Opaque, When, holds, is_a


@dataclass(frozen=True, eq=False)
class Exemption:
    """The value at a path or, with `names`, its one-line fields whose name matches."""

    kind: str  # What it is counted as.
    path: str = ""
    when: When = field(default_factory=dict)
    names: re.Pattern[str] | None = None

    def places(self, message: Any) -> Iterator[Place]:
        for place, value in find(message, steps(self.path) if self.path else ()):
            if not holds(self.when, message, place):
                continue
            if self.names is None:
                yield place
            elif isinstance(value, dict):
                for name, child in value.items():
                    is_line = isinstance(child, str | int) and "\n" not in str(child)
                    if is_line and self.names.search(name):
                        yield (*place, name)


class Exemptions:
    """Rows, indexed by the top-level key that each needs, which most messages lack."""

    def __init__(self, rows: Iterable[Exemption] = ()) -> None:
        self._by_key: dict[str | int, list[Exemption]] = {}
        self._anywhere: list[Exemption] = []
        for row in rows:
            needed = next(iter(row.when), row.path)  # A malformed path raises ValueError.
            key = steps(needed)[0] if needed else "**"
            if key in ("**", "[]") or isinstance(key, int):
                self._anywhere.append(row)
            else:
                self._by_key.setdefault(key, []).append(row)

    def of(self, message: Any) -> list[tuple[str, Place]]:
        """The kind and place of each exempt value."""
        return [(row.kind, place) for row in self._rows(message) for place in row.places(message)]

    def reach(self, message: Any, key: str) -> bool:
        """Whether something below this top-level key could be exempt."""
        return any(row.path and steps(row.path)[0] in (key, "**") for row in self._rows(message))

    def _rows(self, message: Any) -> list[Exemption]:
        if not isinstance(message, dict) or self._by_key.keys().isdisjoint(message):
            return self._anywhere
        return self._anywhere + [row for key in message for row in self._by_key.get(key, ())]


ADDRESS = "address"

CSRF_NAME = "csrf|xsrf|authenticity_token|requestverificationtoken"
_LOGIN_FIELDS = re.compile(
    "(?:pass(?:w(?:or)?d|phrase|code)?|pwd?|secret|token|key|otp|assertion|credentials?"
    rf"|authorization)\]?$|^code(?:_verifier)?$|{CSRF_NAME}",
    re.IGNORECASE,
)
_ISSUED_FIELDS = re.compile("token$|^jwt$|^session_?id$", re.IGNORECASE)
# The last segment of a path that takes a login.
LOGIN_URL = re.compile(
    r"(?:^|[/_.:-])(?:log[_-]?[io]n|sign[_-]?in|auth|authenticate|token|session|revoke|introspect)"
    r"(?:\.\w{3,4})?/?$",
    re.IGNORECASE,
)

# Where a model request may stand: alone, in a batch, or in a socket's event.
_MODEL_REQUESTS = ("", "requests[].params.", "body.", "session.", "response.", "agent.")


def _hosted_logins(at: str) -> Iterator[Exemption]:
    """What a provider is given to log in to a server on the client's behalf."""
    is_mcp = {f"{at}tools[].type": ("mcp", "mcp_server")}
    for name in ("authorization", "headers", "transport.authorization", "transport.headers"):
        yield Exemption("login", f"{at}tools[].{name}", is_mcp)
    yield Exemption("login", f"{at}tools[].mcpServers[].streamableHttpTransport.headers")
    yield Exemption("login", f"{at}mcp_servers[].authorization_token")
    yield Exemption("login", f"{at}resources[].authorization_token")


IN_REQUESTS = (
    Exemption("login", "payload", {"type": ("connection_init",)}),  # graphql-ws
    Exemption("login", "**", {"type": ("auth", "authenticate", "login")}, _LOGIN_FIELDS),
    Exemption("login", "", {"grant_type": is_a(str)}, _LOGIN_FIELDS),  # OAuth
    *(row for at in _MODEL_REQUESTS for row in _hosted_logins(at)),
)
IN_LOGINS = (Exemption("login", "**", names=_LOGIN_FIELDS),)
# What the upstream gives for a login.
IN_LOGIN_REPLIES = tuple(Exemption("login", at, names=_ISSUED_FIELDS) for at in ("", "data"))

_LINKS = (
    *("results_url", "status_url", "response_url", "cancel_url", "polling_url", "upload_url"),
    *("next", "previous", "nextLink", "next_url", "next_page", "next_page_url"),
    *("data[].results_url", "links.next", "links.prev", "urls.get", "urls.cancel", "urls.stream"),
)
_SHORT_LIVED = ("chatkit.session", "realtime.session", "realtime.transcription_session")
IN_REPLIES = (
    *(Exemption(ADDRESS, path) for path in _LINKS),
    # Keys that a provider makes to be handed to a browser.
    Exemption("login", "client_secret", {"object": _SHORT_LIVED}),
    Exemption("login", "value", {"expires_at": is_a(int), "session.object": _SHORT_LIVED}),
    # An OAuth client's registration, which MCP clients make by themselves.
    Exemption(
        "login",
        "",
        {"client_id_issued_at": is_a(int), "redirect_uris": is_a(list)},
        re.compile("^(?:client_secret|registration_access_token)$"),
    ),
)

# Opaque fields beyond the dialects' own.
OPAQUE = (
    Opaque("token", within=("resumption", "fallback_credit_token")),
    *map(Opaque, ("fallback_credit_token", "googleMapsWidgetContextToken")),
    *map(Opaque, ("paginationToken", "PaginationToken", "pagination_token", "skipToken")),
    *map(Opaque, ("resumeToken", "resume_token", "csrfToken", "csrf_token", "authenticity_token")),
    *map(Opaque, ("cursor", "next_cursor", "endCursor", "startCursor", "page_token")),
    *map(Opaque, ("next_page_token", "nextToken", "NextToken", "next_token")),
)
# Fields that hold media or vectors, alone or in an array, when they are nothing but base64.
BASE64_FIELDS = frozenset(
    {"embedding", "embeddings", "base64", "images", "image", "audio", "audio_base64"}
    | {"audioContent", "file_data", "bytesBase64Encoded", "imageBytes", "videoBytes"}
)
# How PNG, JPEG, GIF, RIFF, MP3, Ogg, FLAC, Matroska and PDF files start in base64, in any field.
MEDIA_STARTS = (
    *("iVBORw0KGg", "/9j/", "R0lGOD", "UklGR", "SUQz"),
    *("T2dnUw", "ZkxhQ", "GkXfo", "JVBERi0"),
)
