"""Scanning of model and agent protocols, with no I/O.

The tables (`openai`, `anthropic`, `gemini`, `agents`) say where text lives in each protocol's
events. `events` applies them to one message at a time, `framing` and `bodies` cut a stream of
bytes into messages, and `documents` takes a body that is there in full.
"""
