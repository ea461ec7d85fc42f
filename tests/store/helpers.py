import asyncio


class Heard:
    """Listens to a store."""

    def __init__(self, store):
        self._notices = asyncio.Queue()
        store.listen(lambda *notice: self._notices.put_nowait(notice))

    async def next(self, count=1):
        async with asyncio.timeout(10):
            return [await self._notices.get() for _ in range(count)]


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}
