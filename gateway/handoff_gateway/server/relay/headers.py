"""Which headers cross the relay."""

from multidict import CIMultiDict, MultiMapping
from yarl import URL

from handoff_filters.messages import Guard
from handoff_gateway.server.filtering.call import Call
from handoff_gateway.server.relay import links
from handoff_gateway.server.relay.target import Target

# These describe one connection, or bytes that the relay decodes and may change.
_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade", "content-length", "content-encoding"}
    | {f"sec-websocket-{part}" for part in ("accept", "extensions", "key", "protocol", "version")}
)
# A proxy in front of the upstream may choose a host or a path by these.
_NOT_UPSTREAM = frozenset(
    {"host", "forwarded", "x-forwarded-host", "x-forwarded-server", "x-host"}
    | {"x-original-url", "x-rewrite-url", "expect", "http2-settings"}
)
# Two ranges could each hold half a secret.
_RANGES = frozenset({"range", "if-range"})
DIGESTS = frozenset({"content-md5", "content-digest", "repr-digest", "digest"})
# What the relay can both read and write.
ENCODINGS = ("gzip", "deflate")


def _without(headers: MultiMapping[str], dropped: frozenset[str]) -> CIMultiDict[str]:
    listed = ",".join(headers.getall("Connection", ()))
    named = {each.strip().lower() for each in listed.split(",")}
    dropped = dropped | _HOP_BY_HOP | named
    return CIMultiDict((key, value) for key, value in headers.items() if key.lower() not in dropped)


def for_upstream(call: Call, target: Target, *, scanned: bool) -> CIMultiDict[str]:
    headers = _without(call.headers, _NOT_UPSTREAM | _RANGES if scanned else _NOT_UPSTREAM)
    links.point_at_upstream(headers, call, target)
    if accepted := headers.get("Accept-Encoding"):
        offers = [offer.strip() for offer in accepted.split(",")]
        readable = [offer for offer in offers if offer.partition(";")[0].lower() in ENCODINGS]
        headers["Accept-Encoding"] = ", ".join(readable) or "identity"
    return headers


def for_client(
    call: Call, received: MultiMapping[str], url: URL, target: Target, guard: Guard
) -> CIMultiDict[str]:
    # An alternative service would take the client around the relay.
    headers = _without(received, frozenset({"alt-svc"}))
    links.point_at_relay(headers, call, url, target)
    if call.guarded:
        # A cookie given for the vault's credential is as good as the credential.
        unwanted = ("set-cookie", *(value.lower() for value in call.guarded))
        headers = CIMultiDict(
            (key, guard.redact(value))
            for key, value in headers.items()
            if not any(each in key.lower() for each in unwanted)
        )
    links.add_tickets(headers, call)
    headers.update(call.extra_headers)
    return headers
