"""One fingerprint for a credential, however it was written and whichever rule found it.

What is hashed is the credential's *core*: the part that the built-in rules hide, unescaped and
without white space. So a token gives the same fingerprint bare, declared, in a URL or in base64.
"""

from functools import cache

from handoff_filters import Redactor
from handoff_filters.engine import HiddenValue, unescape, value_of
from handoff_gateway.core.secret import Secret

_MAX_NESTING = 3  # Such as a token, in a URL, in base64.
_MAX_PARTS = 200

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
    cores = [_core(whole), *map(_core_of, _values(redactor, whole)[:_MAX_PARTS])]
    cores += [_core(line.strip(" \t\"'")) for line in whole.splitlines()[:_MAX_PARTS]]
    return list(dict.fromkeys(secret.fingerprint(core) for core in cores if core))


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
