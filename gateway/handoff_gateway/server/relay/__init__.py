"""A reverse proxy that scans what it carries, for clients that know nothing of handoffs.

An *upstream* is the server behind the relay, and its *target* is its base URL. An `UpstreamClient`
is the relay for one upstream. A *call* is one request on its way, which `http` or `websocket`
forwards. The *vault* holds keys that are sent on an agent's behalf. `upstreams` serves the relay
behind a gateway's tokens, and `root` as the `relay` command does.
"""
