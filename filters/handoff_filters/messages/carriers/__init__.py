"""Carriers take JSON out of a framing, and put it back. They scan nothing themselves."""

from collections.abc import Callable
from typing import NamedTuple

# The name of a message that travels in a binary frame.
BINARY = b"binary"


class Carried(NamedTuple):
    """The JSON of one frame."""

    data: bytes
    # The same frame around other JSON.
    frame: Callable[[bytes], bytes]
    # Binary parts that travel beside the JSON.
    buffers: tuple[bytes, ...] = ()
