"""Rules' examples are templates, so that no key-shaped literal is ever written down."""

import random
import re
from collections.abc import Iterator

from handoff_filters.engine.findings import render
from handoff_filters.redactor import Redactor
from handoff_filters.rules.loading import ALPHABETS
from handoff_filters.rules.rule import Rule

_SLOT = re.compile(rf"\{{({'|'.join(ALPHABETS)}):(\d{{1,4}})\}}")


def fill(template: str, seed: int = 0) -> tuple[str, str]:
    """Write random characters for each `{base62:36}`. Returns the text and the last such part."""
    chance = random.Random(f"{seed}{template}")
    parts = [""]

    def draw(slot: re.Match[str]) -> str:
        letters = "0-9a-f" if slot[1] == "hex" else ALPHABETS[slot[1]].replace("=", "")
        alphabet = re.findall(f"[{letters}]", "".join(map(chr, range(128))))
        parts.append("".join(chance.choices(alphabet, k=int(slot[2]))))
        return parts[-1]

    return _SLOT.sub(draw, template), parts[-1]


def failed_examples(redactor: Redactor, rule: Rule, seed: int = 0) -> Iterator[str]:
    """Say which examples the rule misses, and which counter-examples it fires on."""
    for part in rule.parts:
        yield from failed_examples(redactor, part, seed)
    for template in (*rule.examples, *rule.counter_examples):
        text, secret = fill(template, seed)
        scanner = redactor.scanner(strict=rule.profile == "strict")
        output = render([*scanner.feed(text), *scanner.close()])
        fired = any(finding.rule == rule.name for finding in scanner.findings)
        if template not in rule.examples:
            if fired:
                yield f"fires on the counter-example {template!r}"
        elif not fired:
            yield f"does not fire on the example {template!r}"
        elif len(secret) >= 8 and secret[-8:] in output:
            yield f"leaves the end of the example {template!r}"
