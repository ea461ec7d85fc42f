"""Models that play a script, so that the examples need no API key.

Each module has a `model(*turns)` for one framework. Put a real model in its place.
"""

import asyncio
import random
import re
import string
from dataclasses import dataclass

MADE_UP_KEY = "ghp_" + "".join(random.Random(7).choices(string.ascii_letters + string.digits, k=36))


@dataclass
class Thought:
    text: str


class Call:
    """A tool call, whose JSON arguments come in the given pieces."""

    def __init__(self, name, *pieces):
        self.name = name
        self.pieces = pieces or ("{}",)
        self.arguments = "".join(self.pieces)


class Script:
    """One turn for each call of the model.

    A turn is a text to say word by word, a `Call`, or a list of steps: deltas, thoughts, calls,
    and async functions to wait for. `heard` has what the model was given each time.
    """

    def __init__(self, turns):
        self.heard = []
        self._turns = iter(turns)

    async def play(self, given):
        self.heard.append(given)
        turn = next(self._turns)
        if isinstance(turn, str):
            turn = re.findall(r"\s*\S{1,12}", turn)
        for step in turn if isinstance(turn, list) else [turn]:
            if callable(step):
                await step()
            else:
                yield step
                await asyncio.sleep(0.01)
