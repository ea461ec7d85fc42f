import asyncio
from contextlib import contextmanager

import pytest

from handoff_gateway import End, GatewayError, Text
from tests.support.secrets import github_token

KEY = github_token()


async def joined(texts):
    return "".join([text async for text in texts])


async def endless(text):
    yield text
    await asyncio.Event().wait()


async def slowly(*texts):
    for text in texts:
        yield text
        await asyncio.sleep(0.1)


async def transcript(events):
    """Each turn that has ended, as its sender and text."""
    turns, texts = [], {}
    async for event in events:
        if isinstance(event, Text):
            texts[event.sender] = texts.get(event.sender, "") + event.text
        elif isinstance(event, End) and event.sender in texts:
            turns.append((event.sender, texts.pop(event.sender)))
    return turns


@contextmanager
def fails(code):
    with pytest.raises(GatewayError) as caught:
        yield
    assert caught.value.code == code
