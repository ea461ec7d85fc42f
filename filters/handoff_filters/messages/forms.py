"""HTML forms: a login's fields, and the token against forgery that a page gives each form."""

import re
from urllib.parse import unquote_plus

from handoff_filters.dialects.exemptions import CSRF_NAME
from handoff_filters.messages.guard import Guard

_MAX_FORM_CHARS = 64 * 1024  # No login is longer, so a larger form is only text.
_CSRF_NAME = re.compile(CSRF_NAME, re.IGNORECASE)
_CSRF_INPUT = re.compile(
    rf"""(<input\b[^<>]{{0,200}}?\bname=["']?\w{{0,20}}(?:{CSRF_NAME})[^<>]{{0,300}}>)""",
    re.IGNORECASE,
)


def is_exempt(guard: Guard, fields: list[tuple[str, str]]) -> list[bool]:
    """For each of a form's names and values, whether it passes as it is."""
    kinds = {place[0]: kind for kind, place in guard.policy.exemptions.of(dict(fields)) if place}
    return [
        guard.lets_pass(kinds[name], value)
        if name in kinds
        else bool(_CSRF_NAME.search(name)) and guard.lets_pass("login", value, if_no_key=True)
        for name, value in fields
    ]


def redact_form(guard: Guard, text: str) -> str:
    """Scan `application/x-www-form-urlencoded`, but for its exempt fields."""
    if len(text) > _MAX_FORM_CHARS:
        return guard.redact(text)
    pairs = text.split("&")
    fields = [pair.partition("=") for pair in pairs]
    passes = is_exempt(guard, [(unquote_plus(name), unquote_plus(it)) for name, _, it in fields])
    return "&".join(_redact_others(guard, pairs, passes)) if any(passes) else guard.redact(text)


def redact_page(guard: Guard, text: str) -> str:
    """Scan HTML, but for the inputs that hold its forms' tokens."""
    parts = _CSRF_INPUT.split(text)
    passes = [
        index % 2 == 1 and guard.lets_pass("login", part, if_no_key=True)
        for index, part in enumerate(parts)
    ]
    return "".join(_redact_others(guard, parts, passes)) if any(passes) else guard.redact(text)


def _redact_others(guard: Guard, parts: list[str], passes: list[bool]) -> list[str]:
    others = ["" if skipped else part for part, skipped in zip(parts, passes, strict=True)]
    guard.observer.scanned_chars += sum(map(len, others))
    clean = guard.redact_json(others)
    return [parts[at] if skipped else clean[at] for at, skipped in enumerate(passes)]
