"""The aiohttp edge: who is calling, and sockets and routes onto the core."""
