"""Texts that one client has sent before, so that a history that it resends is not scanned again.

All that is remembered of a text is a keyed hash, and that no rule fired in it. That depends on
the rules alone, so known values and allowlists apply to a remembered text as to a new one. The
client is part of the hash: how long a scan takes tells nobody what another has sent.
"""

import os
from collections import OrderedDict
from collections.abc import Iterable

from handoff_filters.engine.handles import keyed_hash
from handoff_filters.engine.pacing import checkpoint
from handoff_filters.engine.parts import Text

_SLICE = 2**17  # Characters between two checkpoints.
MAX_TEXTS = 2**16  # About 12 MB. The least recently used are forgotten.


class ScanMemory:
    """The remembered texts of all clients."""

    def __init__(self, max_texts: int = MAX_TEXTS) -> None:
        self.key = os.urandom(32)
        self.max_texts = max_texts
        self.notes: OrderedDict[bytes, bytes] = OrderedDict()


class ClientMemory:
    """One client's share of a memory, under one set of rules. Each text has a short note."""

    def __init__(self, memory: ScanMemory, client: str, rules: str) -> None:
        from hashlib import sha256  # Slow to import, and `redact` does not need it.

        self._memory = memory
        self._hash = sha256(keyed_hash(memory.key, client, rules))

    def digest(self, text: Text, context: str = "") -> bytes:
        digest = self._hash.copy()
        digest.update(f"{len(context)}:{context}{text[:_SLICE]}".encode("utf-8", "surrogatepass"))
        for start in range(_SLICE, len(text), _SLICE):
            checkpoint()
            digest.update(text[start : start + _SLICE].encode("utf-8", "surrogatepass"))
        return digest.digest()

    def digests(self, items: Iterable[bytes], context: str) -> list[bytes]:
        """Of pieces of JSON as they were written. No text has the digest of one."""
        start, digests = self._hash.copy(), []
        start.update(f"[{context}]".encode())
        for item in items:
            digest = start.copy()
            digest.update(item)
            digests.append(digest.digest())
        return digests

    def recall(self, digest: bytes) -> bytes | None:
        if (note := self._memory.notes.get(digest)) is not None:
            self._memory.notes.move_to_end(digest)
        return note

    def remember(self, digest: bytes, note: bytes = b"") -> None:
        notes = self._memory.notes
        notes[digest] = note
        if len(notes) > self._memory.max_texts:
            notes.popitem(last=False)
