"""Where a callee sends a key that it was lent."""

from typing import NamedTuple
from urllib.parse import urlsplit


class Upstream(NamedTuple):
    """An upstream's address on the gateway, and the headers that say who is calling."""

    base_url: str
    headers: dict[str, str]

    def __repr__(self) -> str:
        return f"<Upstream {self.base_url}>"  # The headers hold the agent's token.


def upstream_at(gateway_url: str, token: str | None, agent: str | None, name: str) -> Upstream:
    parts = urlsplit(gateway_url)
    root = parts.path.rstrip("/").removesuffix("/v1/ws")
    base_url = f"{parts.scheme.replace('ws', 'http')}://{parts.netloc}{root}/v1/upstreams/{name}"
    identity = {"Handoff-Token": token, "Handoff-Agent": agent}
    return Upstream(base_url, {header: value for header, value in identity.items() if value})
