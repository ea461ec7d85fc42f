"""What the demo's agents say. Its credentials are made up as it runs, and open nothing."""

import asyncio
import random
import re
import string
from collections.abc import AsyncIterator

CLEAN = [
    (
        "Draft the release notes",
        "Version 2.4 halves the time to first byte on cold starts. The cache now warms in the"
        " background, and a failed warm-up no longer blocks a deploy. Two flags are deprecated:"
        " --legacy-pool and --no-retry. Both still work, and print a warning.",
    ),
    (
        "Summarise the checkout incident",
        "At 09:12 the checkout error rate rose to 4%. A migration had locked the orders table"
        " for six minutes. It was rolled back at 09:19, and no payment was lost. Next: run"
        " migrations in batches, and alert on lock waits over ten seconds.",
    ),
    (
        "Compare the three queue designs",
        "Leases are the simplest, but need idempotent workers. Partitions keep order, at the"
        " price of uneven load. A log with cursors allows replay, and costs the most disk."
        " For fifty jobs a second, leases are enough.",
    ),
    (
        "Translate the welcome message",
        "Bienvenue ! Votre espace est prêt. ようこそ。ワークスペースの準備ができました。"
        " Willkommen! Ihr Arbeitsbereich ist bereit. 🎉",
    ),
]


def made_up(rng: random.Random, length: int) -> str:
    return "".join(rng.choices(string.ascii_letters + string.digits, k=length))


def leaky(rng: random.Random) -> tuple[str, str]:
    """A summary, and a text with a credential in the middle of it."""
    return rng.choice(
        [
            (
                "Write up the CI failure",
                "The nightly job fails at the push step. Its log shows that it signs in with"
                f" ghp_{made_up(rng, 36)} and gets a 403, so the token has lost its write scope.",
            ),
            (
                "Document the staging database",
                f"Staging is at postgres://app:{made_up(rng, 18)}@db.internal/main, with a pool"
                " of twenty connections. It is restored from production every Monday.",
            ),
            (
                "Explain the failed publish",
                f"The release script exports NPM_TOKEN=npm_{made_up(rng, 36)} and then runs"
                " publish twice. The second run is the one that fails.",
            ),
            (
                "Reproduce the billing bug",
                f"Call the invoice endpoint with Authorization: Bearer {made_up(rng, 40)} and"
                " an empty cart. It answers 500, where it should answer 422.",
            ),
        ]
    )


def named_too_late(rng: random.Random) -> tuple[str, str]:
    """Nothing gives this password away until it has gone out once."""
    value = made_up(rng, 20)
    text = (
        f"I tried {value} on the replica, and it was refused. The runbook still has"
        f' password="{value}" for it, so it must have been changed on Monday.'
    )
    return "Find out why the replica refuses us", text


async def typed(text: str, pause_s: float) -> AsyncIterator[str]:
    """In pieces the size of a model's tokens, so that a key is cut into many."""
    for token in re.findall(r"\s*\S{1,5}|\s+", text):
        yield token
        await asyncio.sleep(pause_s)
