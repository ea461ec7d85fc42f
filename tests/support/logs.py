"""The text that is slowest to scan: a new secret on every line."""

import random
import string


def passwords(count):
    choose = random.Random(count).choices
    return [
        f"7q{''.join(choose(string.ascii_letters + string.digits, k=22))}" for _ in range(count)
    ]


def logs(size):
    lines = enumerate(passwords(size // 75))
    return "".join(f"GET https://h/v1/items?page={n}&token={v} key: item-{n}\n" for n, v in lines)
