"""Standard input as text, as it arrives."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

from handoff_filters.text import Transcoder
from handoff_gateway.cli.exits import CommandError

_READ_BYTES = 64 * 1024


async def read_text() -> AsyncIterator[str]:
    """UTF-8, or what a byte order mark says. A character may be split between reads."""
    transcoder, mark = Transcoder(strict=True), "\ufeff"
    try:
        async for block in _blocks():
            if text := transcoder.decode(block):
                yield text.removeprefix(mark)
                mark = ""
        yield transcoder.decode(b"", final=True).removeprefix(mark)
    except ValueError:
        raise CommandError(f"standard input is not valid {transcoder.name}") from None


async def read_all(max_chars: int) -> str:
    parts, size = [], 0
    async for text in read_text():
        parts.append(text)
        if (size := size + len(text)) > max_chars:
            raise CommandError(
                f"standard input is over the {max_chars:,} bytes that one frame holds"
            )
    return "".join(parts)


async def _blocks() -> AsyncIterator[bytes]:
    if sys.stdin is None:  # Then descriptor 0 is some other file of this process.
        raise CommandError("standard input is closed")
    # A thread can read any kind of file, and as a daemon does not keep the command from ending.
    loop, queue = asyncio.get_running_loop(), asyncio.Queue[bytes | OSError]()
    wanted = threading.Semaphore()

    def read() -> None:
        block: bytes | OSError
        while wanted.acquire():
            try:
                block = os.read(0, _READ_BYTES)
            except OSError as error:
                block = error
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(queue.put_nowait, block)

    threading.Thread(target=read, daemon=True).start()
    while block := await queue.get():
        if isinstance(block, OSError):
            raise CommandError(f"cannot read standard input: {block.strerror}")
        yield block
        wanted.release()
