"""One local call's arguments, in each form: with their values put back, or refused."""

import json
import re

from handoff_filters.dialects.calls import Form
from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.engine import checkpoint
from handoff_filters.messages.restoring import spelling, weak
from handoff_filters.messages.restoring.memory import Entry
from handoff_filters.messages.restoring.trip import Trip

# A model reads these. They also go inside quotes and to shells, so they keep to plain words.
UNKNOWN = (
    "Not run. This call held a stand-in for a hidden value that cannot be restored."
    " Read the file again, and copy its values exactly"
)
_ELSEWHERE = (
    "Not run. A script that holds a hidden value may call only file and shell tools,"
    " with that value in an ordinary string"
)

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
# `(?!)` works around the fault that `media.SSE_PREAMBLE` describes.
_SCRIPT_TOKEN = re.compile(
    r"""//[^\n]*+ | /\*.*?(?:\*/|\Z)
      | (?P<raw>String\.raw)? (?P<quote>["'`])
        (?P<text>(?:(?!(?P=quote))[^\\]|\\.|(?!))*+) (?P=quote)?
      | \btools\b (?:\.(?P<tool>\w+))?""",
    re.DOTALL | re.VERBOSE,
)
_IN_SCRIPT = {"'": "\\'", "`": "\\u0060", "${": "\\u0024{"}
_HANDLE_CHARACTER = re.compile(r"\\\\|\\u00(3[0-9]|6[78bB])")


class Refused(Exception):
    """The call must not run. The message is for the model."""


class Restoration:
    """Swaps the stand-ins of one call. Raises Refused."""

    def __init__(self, trip: Trip) -> None:
        self._trip = trip
        self.used: dict[str, Entry] = {}

    def restore(self, text: str, form: Form) -> str:
        if form is Form.SCRIPT:
            return self._script(text)
        return (
            self._text(text) if form in (Form.TEXT, Form.COMMAND, Form.FIELD) else self._json(text)
        )

    def _text(self, text: str) -> str:
        if not spelling.STAND_IN.search(text):
            return text
        values = iter([self._value(*found) for found in spelling.stand_ins(text)])
        return spelling.STAND_IN.sub(lambda _: next(values), text)

    def _value(self, match: re.Match[str], is_quoted: bool) -> str:
        entry = self._trip.entry(match[0])
        if entry is None:
            raise Refused(UNKNOWN)
        self.used[match[0]] = entry
        weak.note(entry, match)
        return spelling.spell(entry, match, is_quoted)

    def _json(self, text: str) -> str:
        restored = _JSON_STRING.sub(self._json_string, text)
        if self.used or spelling.STAND_IN.search(_JSON_STRING.sub("", text)):
            try:
                json.loads(text, strict=False)
            except (ValueError, RecursionError):
                raise Refused(UNKNOWN) from None  # Some clients would mend it, and run half a call.
        return restored

    def _json_string(self, match: re.Match[str]) -> str:
        checkpoint()
        plain = spelling.unescape(match[0].removesuffix('"')[1:])
        restored = self._text(plain)
        return match[0] if restored == plain else json.dumps(restored)

    def _script(self, text: str) -> str:
        tools: set[str] = set()

        def swap(token: re.Match[str]) -> str:
            checkpoint()
            if not token["quote"]:
                if token[0].startswith("tools"):
                    tools.add(token["tool"] or "")
                return token[0]
            start, end = token.span("text")
            inside = (
                self._raw_string(token["text"]) if token["raw"] else self._string(token["text"])
            )
            return text[token.start() : start] + inside + text[end : token.end()]

        restored = _SCRIPT_TOKEN.sub(swap, text)
        is_secret = any(stand_in != entry.raw for stand_in, entry in self.used.items())
        if is_secret and not all(map(self._trip.is_local, tools)):
            raise Refused(_ELSEWHERE)
        if self._text(restored) != restored:
            raise Refused(_ELSEWHERE)
        return restored

    def _raw_string(self, text: str) -> str:
        restored = self._text(text)
        if any(restored.count(it) != text.count(it) for it in ("`", "${")):
            raise Refused(_ELSEWHERE)
        return restored

    def _string(self, text: str) -> str:
        plain = spelling.unescape(text)
        values = [_for_script(self._value(*found)) for found in spelling.stand_ins(plain)]
        if not values:
            return text
        text = _HANDLE_CHARACTER.sub(lambda it: chr(int(it[1], 16)) if it[1] else it[0], text)
        if spelling.STAND_IN.findall(text) != spelling.STAND_IN.findall(plain):
            raise Refused(UNKNOWN)
        following = iter(values)
        return spelling.STAND_IN.sub(lambda _: next(following), text)


def _for_script(value: str) -> str:
    """The value as it can stand between any kind of quotes."""
    return re.sub(r"['`]|\$\{", lambda it: _IN_SCRIPT[it[0]], spelling.escape(value))


def refusal(form: Form, reason: str) -> str:
    """Arguments with which the tool does nothing and fails, and that tell the model why."""
    if form is Form.FIELD:
        raise StreamAborted("blocked", reason, 422)  # The call's other fields have gone out.
    command = f"echo '{reason}' >&2; exit 1"
    arguments = {
        Form.TEXT: reason,
        Form.SCRIPT: f'throw new Error("{reason}")',
        Form.COMMAND: command,
        Form.JSON: {"error": reason},
        Form.COMMANDS: {"commands": [command]},
        Form.ARGV: {"type": "exec", "command": ["sh", "-c", command], "env": {}},
        Form.PATCH: {"type": "update_file", "path": "not-run", "diff": reason},
    }[form]
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
