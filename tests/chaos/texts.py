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


class Script(NamedTuple):
    sent: dict[str, str]  # By channel, as is `expected`.
    expected: dict[str, str]
    secrets: list[str]
    password: str
    is_exposed: bool = False

    @property
    def raw(self):
        return self.sent[""]

    @property
    def redacted(self):
        return self.expected[""]


def script(seed, *, channels=1, words=(5, 30), key_share=0.06, early=False, known=None):
    """Numbered words, so that no two stretches match, among keys and one password.

    The password is named and later stands bare; if `early`, it also stands bare before its name.
    One that is `known` from an earlier text only stands bare.
    """
    rng = random.Random(seed)
    password = known or f"Qz7{random_text(15, f'{seed} password', _KEY_ALPHABET)}"
    copies = [(f"({password})", f"({_MARKER})")] if early else []
    copies += [] if known else [(f"password={password} and", f"password={_MARKER} and")]
    copies += [(password, _MARKER)]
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
                pairs.insert(at, copy)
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
