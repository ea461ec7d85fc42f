"""JSON inside a string, as Pusher, SockJS and many a message queue send it."""

from collections.abc import Callable
from typing import Any

from handoff_filters.dialects.paths import Place
from handoff_filters.engine import checkpoint
from handoff_filters.messages import codec

# In a place, the step from a string to the document that it spells.
INSIDE = "\0"
_MAX_CHARS = 16 * 1024
_STARTS = ('{"', '["', "[{", "[[", "{\n", "[\n", '{ "', *(f"[{digit}" for digit in range(10)))


def opened(node: Any, is_text: Callable[[Place], bool], at: Place = ()) -> Any:
    """A copy with those documents parsed. A piece of a text that spells one by chance is left."""
    checkpoint()
    if isinstance(node, dict):
        return {key: opened(child, is_text, (*at, key)) for key, child in node.items()}
    if isinstance(node, list):
        return [opened(child, is_text, (*at, index)) for index, child in enumerate(node)]
    if isinstance(node, str) and node.startswith(_STARTS) and len(node) <= _MAX_CHARS:
        data = node.encode(errors="surrogatepass")
        if '"' in node and not is_text(at) and (inner := codec.loads_or_none(data)):
            return {INSIDE: opened(inner, is_text, (*at, INSIDE))}
    return node


def with_string(node: Any, place: Place, value: str) -> Any:
    """`node`, changed to hold the value, unless redaction took away the way to its place."""
    if not place:
        return value
    step, rest = place[0], place[1:]
    if isinstance(node, str):
        data = node.encode(errors="surrogatepass")
        if (inner := codec.loads_or_none(data)) is not None:
            return codec.rewrite(data, with_string(inner, rest, value)).decode()
    elif isinstance(node, list) or (isinstance(node, dict) and step in node):
        node[step] = with_string(node[step], rest, value)  # type: ignore[index]
    return node
