"""Key-shaped values, built from a seed so that none is committed."""

import random
import string

BASE62 = string.ascii_letters + string.digits
GITHUB_MARKER = "ghp_[REDACTED:github-token]"


def random_text(length, seed=0, alphabet=BASE62):
    return "".join(random.Random(seed).choices(alphabet, k=length))


def github_token(seed=0):
    return "ghp_" + random_text(36, seed)


def leaks(secret, text, run=8):
    """Whether any `run` consecutive characters of the secret are in the text."""
    return any(secret[at : at + run] in text for at in range(len(secret) - run + 1))
