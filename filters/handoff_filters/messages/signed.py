"""Thinking that a provider has signed, and refuses if it comes back changed.

The client gets it redacted like any text. When the client sends it back, the provider gets the
text that it signed, which tells it nothing new. A block whose signature is not remembered could
be the client's own writing: it passes if the scanner would leave it alone, and is dropped if not.
"""

from collections import OrderedDict
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

from handoff_filters.dialects.paths import Place, find, get, steps

_MAX_CHARS = 16 * 2**20  # Some thousands of blocks. The least recently used are forgotten.
_ENTRY_COST = 128
_LISTS = ("content", "thinking_blocks", "reasoning_details")
_IN_REQUESTS = {
    "messages": [steps(f"messages[].{name}[]") for name in _LISTS],
    "requests": [steps("requests[].params.messages[].content[]")],
}
_IN_REPLIES = {
    "content": [steps("content[]")],
    "choices": [steps(f"choices[].message.{name}[]") for name in _LISTS],
    "output": [steps("output.message.content[]")],
    "result": [steps("result.message.content[]")],
}
# The way from a block to its text, for each `type`. Bedrock's blocks have none.
_TEXTS = {
    "thinking": ("thinking",),
    "reasoning.text": ("text",),
    None: ("reasoningContent", "reasoningText", "text"),
}
_LEFT_OUT = "(thinking left out)"


class SignedBlock(NamedTuple):
    """One block of a message: where it and its text stand, and what they hold."""

    place: Place
    text_place: Place
    text: str
    signature: str


class SignedTexts:
    """What one upstream has signed, in memory only."""

    def __init__(self, max_chars: int = _MAX_CHARS) -> None:
        self._texts: OrderedDict[bytes, str] = OrderedDict()
        self._room = max_chars

    def remember(self, signature: str, text: str) -> None:
        if text and (key := _key(signature)) not in self._texts:
            self._texts[key] = text
            self._room -= len(text) + _ENTRY_COST
        while self._room < 0:
            self._room += len(self._texts.popitem(last=False)[1]) + _ENTRY_COST

    def recall(self, signature: str) -> str | None:
        if (key := _key(signature)) in self._texts:
            self._texts.move_to_end(key)
        return self._texts.get(key)


def signed_blocks(message: Any, *, is_request: bool) -> Iterator[SignedBlock]:
    for key, paths in (_IN_REQUESTS if is_request else _IN_REPLIES).items():
        for path in paths if isinstance(message, dict) and key in message else ():
            for place, block in find(message, path):
                kind = get(block, ("type",))
                if way := isinstance(kind, str | None) and _TEXTS.get(kind):
                    text, signature = get(block, way), get(block, (*way[:-1], "signature"))
                    if text and signature and isinstance(text, str) and isinstance(signature, str):
                        yield SignedBlock(place, place + way, text, signature)


def drop(message: Any, blocks: list[SignedBlock]) -> None:
    """Take blocks, given in order, out of a request. A message may not be left with no content."""
    for block in reversed(blocks):
        if isinstance(siblings := get(message, block.place[:-1]), list):
            dropped = siblings.pop(int(block.place[-1]))
            if not siblings and block.place[-2] == "content":
                siblings.append(
                    ({"type": "text"} if "type" in dropped else {}) | {"text": _LEFT_OUT}
                )


def _key(signature: str) -> bytes:
    return blake2b(signature.encode(errors="surrogatepass"), digest_size=16).digest()
