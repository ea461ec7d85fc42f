"""Where a request goes. The scheme, host and port come from the config, never from the request."""

import re
from urllib.parse import unquote

from yarl import URL

from handoff_filters.messages import StreamAborted
from handoff_gateway.protocol.errors import Code

_HTTP_SCHEMES = {"ws": "http", "wss": "https"}
# Servers differ on what separates segments, and some drop a segment's `;parameters`.
_PARENT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.(?:$|[/\\;])")


class Target:
    """An upstream's base URL, which maps the relay's paths to the upstream's and back."""

    def __init__(self, url: str) -> None:
        parsed = URL(url)
        self._base = parsed.with_scheme(_HTTP_SCHEMES.get(parsed.scheme, parsed.scheme))
        self._prefix = parsed.raw_path.rstrip("/")
        self.origin = self._base.origin()
        self.base = f"{self.origin}{self._prefix}"  # Without the query, which may hold a key.

    def url(self, raw_path: str, raw_query: str) -> URL:
        """The upstream's URL with this path below it. Both parts keep their percent-encoding."""
        if _PARENT_SEGMENT.search(unquote(unquote(raw_path))) or raw_path[:1] not in ("", "/"):
            raise StreamAborted(Code.BAD_REQUEST, "the path may not leave the upstream's own", 400)
        base = self._base
        return URL.build(
            scheme=base.scheme,
            authority=base.raw_authority,
            path=self._prefix + raw_path if raw_path else base.raw_path,
            query_string="&".join(filter(None, (base.raw_query_string, raw_query))),
            encoded=True,
        )

    def through_relay(self, url: URL, public_base: str) -> str | None:
        """The relay's address for this path of the upstream, if the relay reaches it."""
        if not f"{url.raw_path}/".startswith(f"{self._prefix}/"):
            return None
        rest = url.raw_path_qs.removeprefix(self._prefix)
        return public_base + rest + (f"#{url.raw_fragment}" if url.raw_fragment else "")
