"""Connections and their buffers. Every use of aiohttp's internals is here.

- The *listener* accepts connections, and bounds those that have not yet shown a token.
- A `Socket` is an accepted WebSocket, and an `EventStream` a response of server-sent events.
- A `SendQueue` holds what either has yet to write, so that no sender waits for a slow peer.
- A *fast path* reads or writes a token without aiohttp, which saves a switch of tasks.

This package imports no other part of the server.
"""

import os

# The most that one connection reads and scans in a turn of the event loop. More would hold up
# the other streams for milliseconds.
INLINE_BYTES = 4096
# What a frame counts towards that beyond its payload, since an empty one takes time too.
FRAME_COST = 64


def fast_paths_enabled() -> bool:
    """`HANDOFF_FAST_PATHS=0` leaves every read and write to aiohttp, and remembers no scan."""
    return os.environ.get("HANDOFF_FAST_PATHS") != "0"
