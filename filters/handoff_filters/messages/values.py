"""Scanning of everything in a JSON message that is not a delta.

The scanner walks the whole value, so that names give context. Fields that it must not see as
text are lifted out first and put back after.
"""

import base64
import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import groupby
from typing import Any

from handoff_filters.dialects.catalog import DIALECTS
from handoff_filters.dialects.exemptions import ADDRESS, BASE64_FIELDS, MEDIA_STARTS, OPAQUE
from handoff_filters.dialects.paths import Place, get, replace
from handoff_filters.dialects.spec import Dialect
from handoff_filters.engine import MARKER_OPENING, checkpoint
from handoff_filters.messages import codec, signed
from handoff_filters.messages.guard import Guard, scanning
from handoff_filters.messages.history import History
from handoff_filters.messages.numbers import keep_types
from handoff_filters.messages.restoring import Trip

# A request or a stored reply names no dialect, so every dialect's opaque fields always apply.
_OPAQUE: dict[str, list[tuple[str, ...]]] = {}
for _opaque in (*OPAQUE, *(row for dialect in DIALECTS for row in dialect.opaque)):
    _OPAQUE.setdefault(_opaque.field, []).append(_opaque.within)
_LIFTED_FIELDS, _LIFTED_STARTS = {*_OPAQUE, *BASE64_FIELDS}, ("data:", *MEDIA_STARTS)

_ENCODED = re.compile(r"[\w+/=.:~-]*", re.ASCII)
_MIN_MEDIA_CHARS = 128  # Longer than any key that is nothing but base64.
_BASE64 = re.compile(r"[A-Za-z0-9+/]++={0,2}\n?")
_DATA_URL = re.compile(r"data:([\w.+/-]*)(?:;[\w=.-]+)*;base64,")
_TEXTUAL = re.compile(r"^text/|json|yaml|toml|[/+]xml|javascript|x-sh|x-pem")
_MEDIA_TYPE_KEYS = ("mimeType", "mime_type", "mediaType", "media_type")
# An opaque field counts as a credential only if one starts near its beginning. Further in, a match
# is chance: a megabyte of base64 spells most short prefixes.
_CREDENTIAL_START, _PROBE_CHARS = 24, 256
_JWT_MARKER = f"{MARKER_OPENING}jwt]"


class Values:
    """One message's whole values. `redact` consumes the message that it is given.

    `streamable` are the places of texts that could have come as deltas, and must read the same.
    A string that `is_piece` of a joined text is not opaque, whatever its name.
    """

    def __init__(
        self,
        guard: Guard,
        dialect: Dialect,
        repeats: frozenset[str],
        streamable: Collection[Place] = (),
        is_piece: Callable[[Place, str], bool] = lambda *_: False,
    ) -> None:
        self._is_piece = is_piece
        self._streamable = streamable
        self._guard = guard
        self._spelled_keys = dialect.spelled
        self._repeats = repeats
        self._lifted: list[tuple[Place, Any]] = []
        self._spelled: list[tuple[Place, Any]] = []
        self._unverified: list[signed.SignedBlock] = []
        # The first two steps to each string that is lifted out or joined.
        self._special: set[Place] = set()
        self.changed = False

    @property
    def is_plain(self) -> bool:
        """Whether the same fields would pass again, whatever the stream held by then."""
        return not (self.changed or self._lifted or self._spelled)

    def redact(
        self,
        message: Any,
        join: Callable[[Any], list[Place]] | None = None,
        history: History | None = None,
    ) -> Any:
        """`join` is shown what is left to scan, and names the strings that it will see to."""
        guard = self._guard
        trip = guard.hider if guard.hider and guard.hider.begin(message, guard.scanner) else None
        self._lift_calls(message)
        self._lift_signed(message)
        self._lift_exempt(message)
        self._lift(message, (), "")
        joined = (
            [(place, get(message, place)) for place in join(message)] if join and not trip else []
        )
        for place, _ in joined:
            replace(message, place, None)
        clean = self._scan(message, trip, history)
        if clean != message:
            self.changed = True
            clean = keep_types(message, clean)
        for place, value in reversed(self._lifted + joined):  # One may be inside a later one.
            replace(clean, place, value)
        for place, value in self._spelled:
            if self._guard.is_hiding or self._spells_a_secret(value):
                self.changed = True
                value = [] if isinstance(value, list) else None
            replace(clean, place, value)
        if altered := [block for block in self._unverified if self._is_altered(block.text)]:
            self.changed = True
            signed.drop(clean, altered)
        return clean

    def _scan(self, message: Any, trip: Trip | None, history: History | None) -> Any:
        guard = self._guard
        redact = partial(history.redact, trip, self._special) if history else guard.redact_json

        def scan(is_partial: bool) -> Any:
            return (
                trip.hide(message, guard.scanner, redact, is_partial) if trip else redact(message)
            )

        if history and history.is_partial:
            with guard.tentatively():
                return scan(is_partial=True)
            history.fill()
        return scan(is_partial=False)

    def _lift_calls(self, message: Any) -> None:
        if (restorer := self._guard.restorer) and restorer.is_active:
            with scanning():
                for place, arguments in list(restorer.whole_calls(message)):
                    self._keep(get(message, place[:-1]), place[-1], place[:-1], arguments)

    def _lift_exempt(self, message: Any) -> None:
        for kind, place in self._guard.policy.exemptions.of(message):
            if (value := get(message, place)) is None:
                continue
            if kind == ADDRESS:
                is_absolute = isinstance(value, str) and value.startswith("http")
                value = self._guard.address(value) if is_absolute else None
            elif not self._guard.lets_pass(kind, codec.dumps(value).decode()):
                continue
            if value is not None:
                self._keep(get(message, place[:-1]), place[-1], place[:-1], value)

    def _lift_signed(self, message: Any) -> None:
        guard = self._guard
        if (texts := guard.policy.signed) is None:
            return
        is_request = guard.policy.direction == "requests"
        if guard.unsigned and isinstance(signature := get(message, ("delta", "signature")), str):
            texts.remember(signature, guard.unsigned)
        guard.unsigned = ""
        for block in signed.signed_blocks(message, is_request=is_request):
            if not is_request:
                texts.remember(block.signature, block.text)
                continue
            if (original := texts.recall(block.signature)) is None:
                self._unverified.append(block)
            else:
                guard.observer.passed("signed", len(original))
            at, key = block.text_place[:-1], block.text_place[-1]
            self._keep(get(message, at), key, at, original or block.text)

    @scanning()
    def _is_altered(self, text: str) -> bool:
        """Whether a scan has changed this text, or would."""
        return MARKER_OPENING in text or self._guard.scanner.fork().redact(text) != text

    def _lift(self, node: Any, at: Place, under: str) -> None:
        checkpoint()
        if isinstance(node, list):
            if under == "parts":
                self._join_parts(node, at)
            for index, child in enumerate(node):
                if child and isinstance(child, dict | list):
                    self._lift(child, (*at, index), under)
                elif isinstance(child, str) and not self._lift_repeat(node, index, under, at):
                    self._lift_media(node, index, under, at)
        elif isinstance(node, dict):
            for key, child in node.items():
                if isinstance(child, str):
                    if (*at, key) in self._streamable:
                        clean = self._guard.redact_as_streamed(child)
                        is_call = key == "arguments"
                        self._keep(
                            node, key, at, keep_types(child, clean, key) if is_call else clean
                        )
                    elif self._may_lift(key, child) and not self._lift_repeat(node, key, key, at):
                        self._lift_opaque(node, key, under, at)
                elif child and isinstance(child, dict | list):
                    if key in self._spelled_keys:
                        self._spelled.append(((*at, key), child))
                        node[key] = None
                    else:
                        self._lift(child, (*at, key), key)

    def _may_lift(self, key: str, text: str) -> bool:
        """False for nearly every string of a long history."""
        return key in _LIFTED_FIELDS or key in self._repeats or text.startswith(_LIFTED_STARTS)

    def _keep(self, node: Any, step: str | int, at: Place, value: Any) -> None:
        self.changed |= value != node[step]
        self._lifted.append(((*at, step), value))
        self._special.add(at[:2])
        node[step] = None

    def _lift_repeat(self, node: Any, step: str | int, key: str, at: Place) -> bool:
        sent = self._guard.as_sent(node[step]) if key in self._repeats else None
        if sent is not None:
            self._keep(node, step, at, sent)
        return sent is not None

    def _lift_opaque(self, node: dict[str, Any], key: str, under: str, at: Place) -> None:
        value = node[key]
        if url := _DATA_URL.match(value):
            head, media_type = url[0], url[1]
        elif any(
            not within or under in within or node.get("type") in within
            for within in _OPAQUE.get(key, ())
        ) and not self._is_piece((*at, key), value):
            head, media_type = "", next((str(node[k]) for k in _MEDIA_TYPE_KEYS if k in node), "")
        else:
            return self._lift_media(node, key, key, at)
        may_be_text = _TEXTUAL.search(media_type) or (
            key in ("raw", "blob", "bytes") and not media_type
        )
        return self._lift_encoded(node, key, at, head, may_be_text=bool(may_be_text))

    def _lift_media(self, node: Any, step: str | int, key: str, at: Place) -> None:
        """Base64 that no dialect names is known by its field, or by how its file starts."""
        value = node[step]
        if (
            len(value) >= _MIN_MEDIA_CHARS
            and (key in BASE64_FIELDS or value.startswith(MEDIA_STARTS))
            and _BASE64.fullmatch(value)
        ):
            self._lift_encoded(node, step, at, "", may_be_text=True)

    def _lift_encoded(
        self, node: Any, step: str | int, at: Place, head: str, *, may_be_text: bool
    ) -> None:
        value = node[step]
        payload = value[len(head) :]
        text = _decode(payload) if may_be_text else None
        if text is not None and (clean := self._guard.redact(text)) != text:
            self._keep(node, step, at, head + base64.b64encode(clean.encode()).decode())
        elif self._guard.scanner.finds_declared(value):
            return  # It stays in the message, to be scanned as text.
        elif text is not None:
            self._keep(node, step, at, value)
        elif _ENCODED.fullmatch(payload.removesuffix("\n")) and not self._is_credential(payload):
            self._guard.observer.passed("opaque", len(payload))
            self._keep(node, step, at, value)

    @scanning()
    def _is_credential(self, payload: str) -> bool:
        probed = self._guard.policy.redactor.redact(payload[:_PROBE_CHARS])
        start = probed.find(MARKER_OPENING)
        # Cursors and saved states are often signed as a JWT.
        return 0 <= start <= _CREDENTIAL_START and not probed.startswith(_JWT_MARKER, start)

    @scanning()
    def _spells_a_secret(self, value: Any) -> bool:
        strings = list(_strings(value))
        texts = ["".join(strings), "\n".join(strings)]
        # By a scanner of its own, so that what it finds is neither counted nor learned.
        return bool(self._guard.scanner.fork().redact_json(texts) != texts)

    def _join_parts(self, parts: list[Any], at: Place) -> None:
        """A stored task or reply keeps each chunk as a part, so neighbours are one text."""
        strict = not any((*at, index, "text") in self._streamable for index in range(len(parts)))
        for kind, group in groupby(parts, _kind_of_text):
            run = list(group)
            if kind and len(run) > 1:
                self._special.add(at[:2])
                texts = self._guard.redact_pieces([part["text"] for part in run], strict=strict)
                for part, text in zip(run, texts, strict=True):
                    self.changed |= text != part["text"]
                    part["text"] = text


def _kind_of_text(part: Any) -> str | None:
    if isinstance(part, dict) and isinstance(part.get("text"), str):
        return "thought" if part.get("thought") else "text"
    return None


def _decode(payload: str) -> str | None:
    try:
        return base64.b64decode(payload + "==", altchars=b"-_").decode()
    except ValueError:
        return None


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)
