"""Names that govern later values in JSON, YAML, markup, headers and command lines."""

import re
from collections.abc import Iterator
from functools import partial

from handoff_filters.rules.checks import from_base64, random, under_name
from handoff_filters.rules.rule import Check, Confidence, Value
from handoff_filters.rules.scopes.base import QUOTE, LineScope, Opening, Scope, Spot, TokenScope

_OPERATORS = (":", "=", ">")  # The last is the end of `=>`.


def _word(token: str) -> str:
    return token.lstrip(QUOTE).lower()


def _is_about(field: str) -> bool:
    """Whether a field under a secret's name says something about it."""
    return bool(re.search(r"id$|name|type|ref|version|hash|pub|sha|print", _word(field)))


class Items(TokenScope):
    """A list in brackets under a secret's name, or a mapping under its plural."""

    tokens_left = 4096

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        self._check = under_name(opening.name)
        self._is_mapping = opening.lead[-1] == "{" and "[]" not in opening.lead
        self._field = self._last = ""

    def expects(self) -> Check | None:
        is_item = not self.depth and (self._last in _OPERATORS) == self._is_mapping
        return (
            self._check if is_item and not (self._is_mapping and _is_about(self._field)) else None
        )

    def take(self, token: str) -> None:
        self._field, self._last = self._last, token[:64]


class Block(LineScope):
    """The same in YAML, where indentation shows the end."""

    _is_open = False

    def __init__(self, opening: Opening) -> None:
        self._check = under_name(opening.name)
        self._margin = len(opening.line) - len(opening.line.lstrip(" -"))
        item = rf" {{{self._margin},}}+- ++"
        if opening.name[-1] in "sS":
            item += rf"| {{{self._margin + 1},}}+([\w.@-]++): ++"
        self._item = re.compile(f"(?:{item})[{QUOTE}]?+").match
        super().__init__(opening)

    def spots(self, line: str) -> Iterator[Spot]:
        if (
            self._is_open
            and (item := self._item(line))
            and not any(map(_is_about, item.groups("")))
        ):
            yield Spot(item.end(), self._unless_named)

    def _unless_named(self, value: Value) -> Confidence | None:
        return None if re.search(r"^[\w.-]+=[^=]|:$", value.text) else self._check(value)

    def end_line(self, line: str) -> None:
        self.is_over = self._is_open and not (self._item(line) or line.lstrip().startswith("#"))
        self._is_open = True


class Successor(Scope):
    """The value right after the lead, which has passed over another."""

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        self._check = under_name(
            re.split(" (?:was |has been )?[a-z]*(?:ed |set |from )", opening.name)[0]
        )
        self._may_be_quoted = opening.lead[-1] == " "

    def read(self, text: str, start: int, stop: int) -> Iterator[Spot]:
        if start < stop and self._may_be_quoted:
            start, self._may_be_quoted = start + (text[start] in QUOTE), False
        if start < stop:
            self.is_over = True
            yield Spot(start, self._check)


class Fields(TokenScope):
    """`value` and its like, some fields after the one that names a secret."""

    fields = frozenset(
        "value values default defaultvalue currentvalue stringvalue parametervalue result plaintext"  # noqa: SIM905
        " secret_data old new before after oldvalue newvalue old_value new_value from to current"
        " previous -value -body -data -secret-string -string-value".split()
    )

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        self._check = under_name(opening.name)
        is_field = opening.lead[-1] != "{" and "random" not in opening.anchor
        naming = re.search(r"(\w+)\W+[\w/.:-]*$", opening.before[-96:])
        self._naming_field = naming[1].lower() if naming and is_field else ""
        self._field = self._last = ""
        if field := re.search(r"(\w+)([:=])$", opening.lead):
            self._field, self._last = field[1].lower(), field[2]

    def expects(self) -> Check | None:
        is_value = self._last in _OPERATORS or (self._last == self._field and "-" in self._field)
        return self._check if is_value and self._field in self.fields else None

    def take(self, token: str) -> None:
        if token in (":", "="):
            self._field = self._last
            self.is_over = self._field == self._naming_field  # The next entry begins.
        elif token.startswith("-") and token != "-":
            self._field = self._last = "-" + token.lstrip("-").lower()[:64]
            return
        elif token != ">" or self._last != "=":
            self._field = ""
            self.is_over = token in (">", "-", ";", "&&", "$") and not self.depth
        self._last = _word(token)[:64]


def _cookie(value: Value) -> Confidence | None:
    """Long and generated: preferences and counters are neither."""
    return random(value) if len(value.text) >= 16 and re.search("[A-Za-z]{2}", value.text) else None


class CookieList(Fields):
    """Cookies as browsers and their drivers export them."""

    fields = frozenset(["value"])
    tokens_left = 1 << 15

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        self._check, self._naming_field = _cookie, "\n"
        self.depth = int(opening.lead[-1] == ":")  # From inside the first cookie.
        self._by_name = opening.lead[0] in "sS" and opening.lead[-1] == "{"

    def expects(self) -> Check | None:
        if self._by_name and not self.depth and self._last in _OPERATORS:
            return None if re.fullmatch(_NO_CREDENTIAL, self._field) else _cookie
        return super().expects()


_NO_CREDENTIAL = r"(?i)path|domain|expires|_g(?:a|id|cl)(?:_\w+)?|_fb[pc]|__utm\w|_hj\w+|ajs_\w+"


class CookieHeader(LineScope):
    """The `name=value` pairs of a cookie header or option."""

    def __init__(self, opening: Opening) -> None:
        self._start = len(opening.line) - len(opening.lead)
        self._first = len(opening.line) - 1  # The first pair's `=`.
        super().__init__(opening)

    def spots(self, line: str) -> Iterator[Spot]:
        pairs = re.compile(r"(?:(?<![\w.$-])([\w.$-]++)=[\"\u2033]?+)[^;\s]*+")
        for pair in pairs.finditer(line, self._start):
            self._start = pair.start()
            is_listed = pair.end(1) == self._first or line.endswith((";", "; "), 0, pair.start())
            if is_listed and not re.fullmatch(_NO_CREDENTIAL, pair[1]):
                at = pair.end(1) + 1
                yield Spot(at + (line[at : at + 1] in ('"', "\u2033")), _cookie)

    def end_line(self, line: str) -> None:
        self.is_over = True


def _encoded(is_secret: bool, value: Value) -> Confidence | None:
    """Base64. Until the object's kind is known, only that of text, which a ConfigMap rarely has."""
    if len(value.text) % 4 or not re.fullmatch(r"[A-Za-z0-9+/]{6,}={0,2}", value.text):
        return None
    is_text = re.fullmatch(rb"[ -~\t\r\n]{4,}", from_base64(value.text))
    if is_text or (is_secret and random(value)):
        return "high" if is_secret and len(value.text) >= 16 else "low"
    return "low" if value.text.endswith("=") and random(value) else None


class KubernetesSecret(TokenScope):
    """The entries of a Secret's `data` and `stringData`. `kubectl` prints them before `kind`."""

    tokens_left = 2048

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        self._is_secret = "apiVersion" not in opening.anchor
        self._section = "data" if "data" in opening.anchor else ""
        self._field = self._last = ""

    def expects(self) -> Check | None:
        if self._last != ":" or self._field.endswith((".crt", ".pub", "namespace")):
            return None
        if self._section == "stringdata":
            return under_name("secret_password")
        return partial(_encoded, self._is_secret) if self._section == "data" else None

    def take(self, token: str) -> None:
        word = _word(token)[:64]
        if token == ":":
            self._field = self._last
            if self._field in ("data", "stringdata", "metadata", "kind", "type", "immutable"):
                self._section = self._field
        elif self._last == ":" and self._section == "kind" and not self._is_secret:
            self._is_secret = word == "secret"
            self.is_over = not self._is_secret
        self.is_over |= token in ("---", "```", "$")
        self._last = self._last if word in ("|", "|-") else word
