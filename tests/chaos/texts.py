"""Seeded texts with keys and passwords in them, each with what it must become."""

import asyncio
import random
from typing import NamedTuple

from handoff_gateway import ChannelEnd, Text
from tests.support.secrets import GITHUB_MARKER, random_text

_WORDS = ["plan", "draft", "naïve", "鍵", "🙂", "line\n", 'say "so"', "back\\slash"]
_MAX_CHUNK = 12
_PAUSES_S = (0, 0, 0.01, 0.04)  # Between chunks: bursts and gaps, as from a model.
# It spells no word. A key that ended in "pwd" would have the next word redacted as well.
_KEY_ALPHABET = "bcdfghjlmnqrvxzBCDFGHJLMNQRVXZ0123456789"
_MARKER = "[REDACTED:password]"

EARLY, NAMED, BARE = ALL_COPIES = "({})", "password={} and", "{}"


class Script(NamedTuple):
    sent: dict[str, str]  # By channel, as is `expected`.
    expected: dict[str, str]
    secrets: list[str]
    password: str

    @property
    def raw(self):
        return self.sent[""]

    @property
    def redacted(self):
        return self.expected[""]


def script(seed, *, channels=1, words=(5, 30), key_share=0.06, copies=(NAMED, BARE), password=None):
    """Numbered words, so that no two stretches match, among keys and `copies` of one password."""
    rng = random.Random(seed)
    password = password or f"Qz7{random_text(15, f'{seed} password', _KEY_ALPHABET)}"
    sent, expected, secrets = {}, {}, []
    for channel in ["", "reasoning", "call-1"][: rng.randint(1, channels)]:
        pairs = []
        for number in range(rng.randint(*words)):
            if rng.random() < key_share:
                secrets.append("".join(rng.choices(_KEY_ALPHABET, k=36)))
                pairs.append((f"ghp_{secrets[-1]}", GITHUB_MARKER))
            else:
                pairs.append((f"{rng.choice(_WORDS)}.{number}",) * 2)
        if not channel:
            places = sorted(rng.sample(range(len(pairs)), len(copies)), reverse=True)
            for at, copy in zip(places, reversed(copies), strict=True):
                pairs.insert(at, (copy.format(password), copy.format(_MARKER)))
        sent[channel], expected[channel] = (
            " ".join(each) + " " for each in zip(*pairs, strict=True)
        )
    return Script(sent, expected, secrets, password)


def chunks(script):
    """Its channels, cut anywhere and interleaved."""
    pending, rng = dict(script.sent), random.Random(script.raw)
    while pending:
        channel, size = rng.choice(list(pending)), rng.randint(1, _MAX_CHUNK)
        yield Text(pending[channel][:size], channel or None)
        pending[channel] = pending[channel][size:]
        if not pending[channel]:
            del pending[channel]
            if channel and rng.random() < 0.5:
                yield ChannelEnd(channel)


async def paced(script):
    rng = random.Random(script.raw)
    for event in chunks(script):
        yield event
        await asyncio.sleep(rng.choice(_PAUSES_S))
