"""Connections and their buffers. Every use of aiohttp's internals is here."""
