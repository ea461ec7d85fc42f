"""The text that is streamed: replies, cut into tokens as a model would."""

import json
import re
from collections.abc import Iterator
from importlib.resources import files
from itertools import chain, cycle, islice
from pathlib import Path
from typing import TypeAlias

from handoff_bench.errors import BenchError
from handoff_filters import Redactor
from handoff_filters.text import read_text
from handoff_gateway.protocol.codec import mend

Reply: TypeAlias = list[str]

_MAX_FILE_BYTES = 256 * 2**20
_MAX_CHARS = 1_000_000  # More would only lengthen the run.
_REPLY_CHARS = 2000
_TEXT_FIELDS = ("tokens", "text", "content", "response", "completion", "output", "messages")

# As byte-pair encoders do: a word takes the space before it, and long words, numbers, runs of
# capitals and punctuation break up.
_TOKEN = re.compile(
    r"'(?:s|t|re|ve|m|ll|d)\b| ?[A-Z]?[a-z]{1,7}| ?[A-Z]{1,3}| ?[0-9]{1,3}"
    r"| ?[^\W\d_]{1,2}| ?(?:[^\w\s]|_){1,3}|\s{1,8}(?!\S)|\s"
)


def tokenise(text: str) -> list[str]:
    return _TOKEN.findall(text)


class Corpus:
    """The tokenised replies, from which streams of any length are drawn."""

    def __init__(self, replies: list[Reply], source: str) -> None:
        self.replies = replies
        count = "one reply" if len(replies) == 1 else f"{len(replies):,} replies"
        self.summary = f"{source}, {sum(map(len, replies)):,} tokens in {count}"
        # Timing matches what arrives with what was sent, so it needs text that passes unchanged.
        redactor = Redactor()
        self.clean = [_cleaned(reply, redactor) for reply in replies]
        self._tokens = list(chain.from_iterable(self.clean))
        self._starts = [0, *(at for at, token in enumerate(self._tokens, 1) if token[-1] == "\n")]

    def stream(self, number: int, length: int) -> list[str]:
        """The clean tokens of one of many streams. Each starts at a line of its own."""
        start = self._starts[number * 7919 % len(self._starts)]  # A prime, to scatter them.
        return list(
            islice(chain(self._tokens[start : start + length], cycle(self._tokens)), length)
        )

    def text(self, size: int) -> str:
        whole = "".join(self._tokens)
        return (whole * (size // len(whole) + 1))[:size]


def _cleaned(reply: Reply, redactor: Redactor) -> Reply:
    text = "".join(reply)
    redacted = redactor.redact(text)
    tokens = reply if redacted == text else tokenise(redacted)
    return tokens if tokens[-1].endswith("\n") else [*tokens, "\n"]


def load_corpus(path: str | None) -> Corpus:
    if path is None:
        text = (files("handoff_bench") / "replies.txt").read_text(encoding="utf-8")
        return Corpus([tokenise(reply) for reply in text.split("\n%%\n")], "built in")
    replies: list[Reply] = []
    room = _MAX_CHARS
    for reply in _read(Path(path)):
        if room <= 0:
            return Corpus(replies, f"the start of {Path(path).name}")
        if any(map(str.strip, reply)):
            replies.append(reply)
            room -= sum(map(len, reply))
    if not replies:
        raise BenchError(f"{path}: holds no text")
    return Corpus(replies, Path(path).name)


def _read(path: Path) -> Iterator[Reply]:
    if path.is_file() and path.stat().st_size > _MAX_FILE_BYTES:
        raise BenchError(f"{path}: is over {_MAX_FILE_BYTES >> 20} MiB; give a sample of it")
    try:
        text = read_text(path)
    except ValueError as error:
        raise BenchError(str(error)) from None
    if path.suffix.lower() in (".jsonl", ".ndjson") or _starts_with_a_record(text):
        return _json_lines(path, text)
    return _paragraphs(text)


def _starts_with_a_record(text: str) -> bool:
    try:
        record = json.loads(text.lstrip().partition("\n")[0])
        return isinstance(record, dict) and bool(_tokens_of(record))
    except (ValueError, RecursionError):
        return False


def _paragraphs(text: str) -> Iterator[Reply]:
    """Replies of a usual length, which end at a blank line where there is one."""
    start = 0
    while start < len(text):
        earliest, latest = start + _REPLY_CHARS, start + 4 * _REPLY_CHARS
        breaks = (text.find(mark, earliest, latest) for mark in ("\n\n", "\n", " "))
        end = next((at + 1 for at in breaks if at >= 0), latest)
        yield tokenise(text[start:end])
        start = end


def _json_lines(path: Path, text: str) -> Iterator[Reply]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            tokens = _tokens_of(json.loads(line.strip().lstrip("\ufeff")))
        except (ValueError, RecursionError):
            raise BenchError(
                f"{path}: line {number} is not valid JSON; JSON Lines has one value on each line"
            ) from None
        if tokens is None:
            raise BenchError(
                f"{path}: line {number} has no text; give a string, a list of tokens, or an "
                f"object with one of {', '.join(_TEXT_FIELDS)}"
            )
        yield tokens


def _tokens_of(record: object) -> Reply | None:
    if isinstance(record, str):
        return tokenise(mend(record[:_MAX_CHARS]))
    if isinstance(record, dict):
        fields = {key.strip().lower(): value for key, value in record.items()}
        found = (_tokens_of(fields.get(name)) for name in _TEXT_FIELDS)
        is_null = any(fields.get(name, "") is None for name in _TEXT_FIELDS)  # As in a tool call.
        return next((tokens for tokens in found if tokens is not None), [] if is_null else None)
    if not isinstance(record, list):
        return None
    if all(isinstance(token, str) for token in record):
        return [mend(token) for token in record if token]
    messages = [tokens for tokens in map(_tokens_of, record) if tokens]
    return [token for tokens in messages for token in (*tokens, "\n")][:-1] or None
