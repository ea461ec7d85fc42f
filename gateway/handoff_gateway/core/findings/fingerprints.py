"""One fingerprint for a credential, however it was written and whichever rule found it.

What is hashed is the credential's *core*: the part that the built-in rules hide, unescaped and
without white space. So a token gives the same fingerprint bare, declared, in a URL or in base64.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice

from handoff_filters import Redactor
from handoff_filters.engine import HiddenValue, unescape, value_of
from handoff_gateway.core.secret import Secret

_MAX_NESTING = 3  # Such as a token, in a URL, in base64.
_MAX_PARTS = 200
_WRAPPING = " \t\"'`,;"
_AFTER_A_NAME = re.compile(r"[=:\s]+")
_MAX_NAME_PARTS = 4  # As in `export NAME = value`, or `Authorization: Bearer value`.

# An operator's rules may change, and fingerprints must not.
_built_in_rules = cache(Redactor)


def fingerprint(secret: Secret, value: HiddenValue) -> str:
    return secret.fingerprint(_core_of(value))


def fingerprint_if_alone(secret: Secret, value: HiddenValue) -> str | None:
    """The fingerprint, unless the value goes on past the credential that it names."""
    core = _core_of(value)
    return secret.fingerprint(core) if _squeeze(value.value).endswith(core) else None


def fingerprints_in(secret: Secret, redactor: Redactor, pasted: str) -> list[str]:
    """Of the text itself, of the credentials in it, and of each line, as a key block may need."""
    whole = unescape(pasted.strip())
    cores = [_core(whole)]
    for text in {pasted.strip(), whole}:  # Unescaped, a URL's password may end early.
        cores += map(_core_of, _values(redactor, text)[:_MAX_PARTS])
    for line in whole.splitlines()[:_MAX_PARTS]:
        cores += map(_core, set(_readings(line)))
    return list(dict.fromkeys(secret.fingerprint(core) for core in cores if core))


def _readings(line: str) -> Iterator[str]:
    """What may be the credential in a pasted line. No rule knows the name in `DB=value`."""
    line = line.strip()
    starts = [it.end() for it in islice(_AFTER_A_NAME.finditer(line), _MAX_NAME_PARTS)]
    for start in (0, *starts):
        for text in (line[start:], line[start:].partition(" #")[0]):
            yield from (text, text.strip(" \t\"'"), text.strip(_WRAPPING))


def _core_of(value: HiddenValue) -> str:
    # Decoded or undecided text may run on past its credential, whose end only the rule can tell.
    if value.decode:
        return _core(value.credential)
    if value.undecided and not value.known_as:
        return _core(value.credential + unescape(value.undecided))
    return _core(unescape(value.value))


def _core(text: str) -> str:
    for _ in range(_MAX_NESTING):
        if not (inner := _values(_built_in_rules(), text)):
            break
        text = inner[0].credential if inner[0].decode else inner[0].value
    return _squeeze(text)


def _values(redactor: Redactor, text: str) -> list[HiddenValue]:
    scanner = redactor.scanner()
    scanner.feed(text)
    scanner.close()
    return list(filter(None, map(value_of, scanner.findings)))


def _squeeze(text: str) -> str:
    return "".join(text.split())
