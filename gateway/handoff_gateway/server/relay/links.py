"""Addresses, as the client and the upstream each know them.

The upstream's own addresses are turned into the relay's, or a client that follows one would leave
the relay and take its token along. The relay's own are turned into the upstream's, as `Host` is.
"""

import ipaddress
import re
import socket

from multidict import CIMultiDict
from yarl import URL

from handoff_gateway.server.filtering.call import Call
from handoff_gateway.server.relay.target import Target

_UPLOAD_HEADERS = ("X-Goog-Upload-URL", "X-Goog-Upload-Control-URL")
_ADDRESS_HEADERS = ("Content-Location", "Operation-Location", "Azure-AsyncOperation")
_LINK = re.compile(r"(?<=<)[^<>]+(?=>)")
_ADDRESS = re.compile(r"(?=.*[/?])[!#-;=?-\[\]-z|~]+")
_OWN_NAMES = ("localhost", socket.gethostname().lower())


def relocate(call: Call, target: Target, address: str) -> str | None:
    """The client's way to an address of the upstream, absolute if that was. None for any other."""
    if not _ADDRESS.fullmatch(address):
        return None
    try:
        url = URL(address, encoded=True)
        if url.absolute:
            is_own = url.origin() == target.origin
            return target.through_relay(url, call.public_base) if is_own else None
    except ValueError:
        return None
    relayed = target.through_relay(url, call.prefix) if address.startswith("/") else None
    return address if relayed is None else _rooted(relayed)


def point_at_relay(headers: CIMultiDict[str], call: Call, url: URL, target: Target) -> None:
    """Rewrite the addresses in the headers of the response to `url`."""

    def moved(address: str) -> str:
        return relocate(call, target, address) or address

    if location := headers.get("Location"):
        headers["Location"] = _location(call, location, url, target)
    for name in _ADDRESS_HEADERS + _UPLOAD_HEADERS:
        if name in headers:
            headers[name] = moved(headers[name])
    for links in headers.popall("Link", ()):
        headers.add("Link", _LINK.sub(lambda link: moved(link[0]), links))


def add_tickets(headers: CIMultiDict[str], call: Call) -> None:
    for name in _UPLOAD_HEADERS:
        if call.add_ticket and headers.get(name, "").startswith(f"{call.public_base}/"):
            headers[name] = call.add_ticket(headers[name])


def point_at_upstream(headers: CIMultiDict[str], call: Call, target: Target) -> None:
    """Make a page that came through the relay the upstream's own. Other origins stay foreign."""
    if not ("Origin" in headers or "Referer" in headers) or not _is_own_host(call):
        return
    # Either scheme, since TLS may end at a proxy in front of the relay.
    origin = f"(?i:https?://{re.escape(call.request.host)})"
    if re.fullmatch(origin, headers.get("Origin", "")):
        headers["Origin"] = str(target.origin)
    page = re.fullmatch(f"{origin}{re.escape(call.prefix)}(/.*)?", headers.get("Referer", ""))
    if page:
        # Behind a gateway the page's query may hold the gateway's token.
        below = (page[1] or "").partition("?")[0] if call.prefix else page[1] or ""
        headers["Referer"] = target.base + below


def _is_own_host(call: Call) -> bool:
    """Any site can point its name at the relay, and its pages then have the relay's origin."""
    try:
        host = call.request.url.host or ""
        if not (call.request.secure or host in _OWN_NAMES):
            ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _location(call: Call, location: str, url: URL, target: Target) -> str:
    """The relay never follows a redirect, but keeps one within the upstream coming through it."""
    try:
        absolute = url.join(URL(location, encoded=True))
        if absolute.origin() != target.origin:
            return location
    except ValueError:
        return location
    relayed = target.through_relay(absolute, call.prefix)
    return str(absolute) if relayed is None else _rooted(relayed)


def _rooted(path: str) -> str:
    if path.startswith(("//", "/\\")):
        return f"/.{path}"  # Or a client would read its first segment as a host.
    return path if path.startswith("/") else f"/{path}"
