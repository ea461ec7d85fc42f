"""Seeded texts with keys in them, each with what it must become."""

import random
from typing import NamedTuple

from handoff_gateway import ChannelEnd, Text
from tests.support.secrets import GITHUB_MARKER

_WORDS = ["plan", "draft", "naïve", "鍵", "🙂", "line\n", 'say "so"', "back\\slash"]
_MAX_CHUNK = 12
# It spells no word. A key that ended in "pwd" would have the next word redacted as well.
_KEY_ALPHABET = "bcdfghjlmnqrvxzBCDFGHJLMNQRVXZ0123456789"


class Script(NamedTuple):
    events: list
    expected: dict[str, str]
    secrets: list[str]


def passage(rng, words):
    """Text, its redacted form and its secrets. Words are numbered, so no two stretches match."""
    raw, redacted, secrets = [], [], []
    for number in range(words):
        if rng.random() < 0.06:
            secrets.append("".join(rng.choices(_KEY_ALPHABET, k=36)))
            raw.append(f"ghp_{secrets[-1]} ")
            redacted.append(f"{GITHUB_MARKER} ")
        else:
            raw.append(f"{rng.choice(_WORDS)}.{number} ")
            redacted.append(raw[-1])
    return "".join(raw), "".join(redacted), secrets


def script(seed):
    """One stream: up to three channels, cut into chunks and interleaved."""
    rng = random.Random(seed)
    pending, expected, secrets = {}, {}, []
    for channel in ["", "reasoning", "call-1"][: rng.randint(1, 3)]:
        pending[channel], expected[channel], found = passage(rng, rng.randint(10, 60))
        secrets += found
    events = []
    while pending:
        channel, size = rng.choice(list(pending)), rng.randint(1, _MAX_CHUNK)
        events.append(Text(pending[channel][:size], channel or None))
        pending[channel] = pending[channel][size:]
        if not pending[channel]:
            del pending[channel]
            if channel and rng.random() < 0.5:
                events.append(ChannelEnd(channel))
    return Script(events, expected, secrets)
