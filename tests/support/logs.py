"""The text that is slowest to scan: a new secret on every line."""

import random
import string


def passwords(count):
    """Digits and letters alternate, so that none reads as words, which are not learned."""
    pick = random.Random(count).choice
    pairs = (
        (pick(string.ascii_letters) + pick(string.digits) for _ in range(12)) for _ in range(count)
    )
    return ["".join(each) for each in pairs]


def logs(size):
    lines = enumerate(passwords(size // 75))
    return "".join(f"GET https://h/v1/items?page={n}&token={v} key: item-{n}\n" for n, v in lines)
