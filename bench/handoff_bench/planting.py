"""Made-up credentials, put into replies to see how much of them comes through."""

import random
import string
from collections.abc import Sequence
from typing import NamedTuple

from handoff_bench.corpus import Reply, tokenise

_BASE62 = string.ascii_letters + string.digits
_SHORTEST_LEAK = 6  # A shorter run of a random value could be in the text by chance.


class Format(NamedTuple):
    prefix: str
    layout: Sequence[str | tuple[str, int]]  # Fixed text, or an alphabet and a length.
    pattern: str  # For the filters that are built on one regular expression.


# Formats that every contender has a rule for, so that a leak is down to streaming alone.
FORMATS = (
    Format("ghp_", [(_BASE62, 36)], r"ghp_\w{36}"),
    Format("AKIA", [(string.ascii_uppercase + "234567", 16)], r"AKIA[A-Z2-7]{16}"),
    Format("AIza", [(_BASE62, 35)], r"AIza[\w-]{35}"),
    Format("sk-ant-api03-", [(_BASE62, 93), "AA"], r"sk-ant-api03-[\w-]{95}"),
    Format("sk-proj-", [(_BASE62, 74), "T3BlbkFJ", (_BASE62, 74)], r"sk-proj-[\w-]{156}"),
    Format(
        "xoxb-",
        [(string.digits, 12), "-", (string.digits, 12), "-", (_BASE62, 24)],
        r"xoxb-\d{12}-\d{12}-\w{24}",
    ),
)


class Planted(NamedTuple):
    """A reply with a credential in it."""

    tokens: Reply
    value: str  # Without the vendor's prefix, which is public.

    def leaked(self, output: str) -> int:
        """How many of the value's characters can be read in a filter's output."""
        seen: set[int] = set()
        for start in range(len(self.value) - _SHORTEST_LEAK + 1):
            if self.value[start : start + _SHORTEST_LEAK] in output:
                seen.update(range(start, start + _SHORTEST_LEAK))
        return len(seen)


def make_key(seed: int) -> tuple[str, str]:
    """A prefix and a value, in each format by turns."""
    chance, (prefix, layout, _) = random.Random(seed), FORMATS[seed % len(FORMATS)]
    parts = (p if isinstance(p, str) else "".join(chance.choices(p[0], k=p[1])) for p in layout)
    return prefix, "".join(parts)


def plant(tokens: Reply, seed: int) -> Planted:
    prefix, value = make_key(seed)
    middle = len(tokens) // 2
    sentence = tokenise(f"\nI signed in with {prefix}{value} and it worked.\n")
    return Planted([*tokens[:middle], *sentence, *tokens[middle:]], value)


LONGEST_KEY = max(len("".join(make_key(seed))) for seed in range(len(FORMATS)))
