"""What a supervisor and its worker say to each other, over the worker's standard input and output.

| from       | kind      | value                | answered by                    |
|------------|-----------|----------------------|--------------------------------|
| supervisor | `start`   | `Loaded`, `LogStyle` | `done`, with an error or None  |
| supervisor | `prepare` | `Loaded`             | `done`, with an error or None  |
| supervisor | `commit`  |                      | `done`                         |
| worker     | `reload`  |                      | `reloaded`, with the outcome   |
"""

import asyncio
import pickle
from typing import Any

_SIZE_BYTES = 4


def pack(kind: str, value: Any = None) -> bytes:
    data = pickle.dumps((kind, value))
    return len(data).to_bytes(_SIZE_BYTES) + data


async def receive(reader: asyncio.StreamReader) -> tuple[str, Any] | None:
    """The next message, or None once the other process has gone."""
    try:
        data = await reader.readexactly(int.from_bytes(await reader.readexactly(_SIZE_BYTES)))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
    # Unpickling a redactor compiles its rules.
    message: tuple[str, Any] = await asyncio.to_thread(pickle.loads, data)
    return message
