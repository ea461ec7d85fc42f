"""Values that stand by themselves after a heading, a command, a file's name or a few words."""

import re
from collections.abc import Iterator

from handoff_filters.rules.checks import chosen, in_place, mixed, under_name
from handoff_filters.rules.rule import Check, Confidence, Value
from handoff_filters.rules.scopes.base import QUOTE, LineScope, Opening, Spot, margin
from handoff_filters.rules.words import names_secret

_MAX_SKIPPED = 4
# Blank lines, underlines, and what wraps a block of code or a tool's output.
_NO_CONTENT = r"[\s=*-]*|\s*```\w*\s*|\s*(?:</?\w+>|Output:|stdout:)\s*"


class NextLine(LineScope):
    """The first line with content after a heading or an announcement, if it is one word."""

    def __init__(self, opening: Opening) -> None:
        self._name = opening.name
        self._check: Check | None = None
        self._skipped = 0
        super().__init__(opening)

    def check_after(self, first_line: str) -> Check | None:
        return under_name(self._name)

    def _alone(self, value: Value) -> Confidence | None:
        # Output with no line break of its own runs into the next prompt.
        is_alone = value.after != " " or value.text[-1] in "$#%"
        is_word = len(value.text) >= 8 and not re.search(
            r"^[\w.-]+=[^=]|^[a-z\d.*@_-]+[,|;:]|:$", value.text
        )
        return self._check(value) if self._check and is_alone and is_word else None

    def spots(self, line: str) -> Iterator[Spot]:
        if self._check:
            # A margin looks like a first word until it is complete.
            for start in sorted({0, margin(line)}):
                if padding := re.compile(rf"[\s>*]*+[{QUOTE}]?+").match(line, start):
                    yield Spot(padding.end(), self._alone)

    def end_line(self, line: str) -> None:
        if self._check is None:
            self._check = self.check_after(line)
            self.is_over = self._check is None
        else:
            self._skipped += 1
            is_empty = re.fullmatch(_NO_CONTENT, line[margin(line) :])
            self.is_over = self._skipped > _MAX_SKIPPED or not is_empty


class CommandOutput(NextLine):
    """The line after a command that makes a secret, or prints something with a secret's name."""

    def check_after(self, first_line: str) -> Check | None:
        if re.search(r"sum\b|\bwc\b|\.pub\b|public|\.(?:name|uid|id)\b|_(?:id|arn)\b", first_line):
            return None
        makes_one = re.search(r"\b(?:rand|pwgen|genkey|op read|pass show|kv get)\b", first_line)
        return under_name("secret_password") if makes_one or names_secret(first_line) else None


_SENTENCE_LENGTH = 64
_CLAUSE_END = r"[,;=(){}\[\]<|，。\"\u2033]|[.!?]\s"
_NAME_OR_ALGORITHM = r"[_./-]|(?:SHA|AES)\d{3}|PBKDF|Hmac"
_NAMES_AN_ID = r"(?i)(?:id|user|account|request|session|commit|ticket|order|job|hash|salt)\W*$"


class Sentence(LineScope):
    """The rest of a clause that speaks of a password, in any language and wording."""

    def __init__(self, opening: Opening) -> None:
        self._start = len(opening.line)
        super().__init__(opening)

    def spots(self, line: str) -> Iterator[Spot]:
        clause = line[self._start : self._start + _SENTENCE_LENGTH]
        end = re.search(_CLAUSE_END, clause)
        self.is_over = bool(end) or len(clause) == _SENTENCE_LENGTH
        for word in re.finditer(r"(?<![!-&(-)+-_a-~])[A-Za-z0-9]", clause[: end and end.start()]):
            yield Spot(self._start + word.start(), _generated)

    def end_line(self, line: str) -> None:
        self.is_over = True


def _generated(value: Value) -> Confidence | None:
    if len(value.text) < 12 or re.search(_NAME_OR_ALGORITHM, value.text) or not mixed(value):
        return None
    return None if re.search(_NAMES_AN_ID, value.before[-16:]) else chosen(value)


# What stands before the password in a record, by a part of the file's name.
_RECORDS = {
    "pgpass": r"(?:[^\s:]++:){4}",
    "passwd.client": r"(?:[^\s:#]++:){2}",
    "htdigest": r"(?:[^\s:#]++:){2}",
    "userlist": r'["\u2033]\w++["\u2033]\s++["\u2033]',
    "ap-secrets": r'[^\s#]++\s++\S++\s++"?+',
    "": r"(?>(?:[^\s#$]\S*+[ \t]++(?=[^\s:]++:))?)[^\s:#]++:",
}


class Records(LineScope):
    """The records of a file that holds passwords by position, such as `.pgpass`."""

    def __init__(self, opening: Opening) -> None:
        self._record = next(it for name, it in _RECORDS.items() if name in opening.anchor)
        self._skipped = -1
        super().__init__(opening)

    def spots(self, line: str) -> Iterator[Spot]:
        if self._skipped < 0:
            return
        for field in re.finditer(r'[:\s"\u2033](?=[^\s"\u2033])', line[:256]):
            if re.fullmatch(self._record, line[: field.end()].lstrip()):
                yield Spot(field.end(), _recorded)

    def end_line(self, line: str) -> None:
        if self._skipped >= 0 and re.match(self._record + r"\S", line.lstrip()):
            self._skipped = 0
        elif self._skipped < 0 or line.startswith("#") or re.fullmatch(_NO_CONTENT, line):
            self._skipped += 1
            self.is_over = self._skipped > 2 * _MAX_SKIPPED
        else:
            self.is_over = True


def _recorded(value: Value) -> Confidence | None:
    is_address = re.match(r"//|\d{1,5}(?::|$)", value.text)
    return None if is_address or len(value.text) < 4 else in_place(value)
