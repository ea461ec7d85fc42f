"""The way to the model: which tools a request offers, and a handle for each value in it."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from handoff_filters.dialects import calls
from handoff_filters.dialects.calls import Call, Form
from handoff_filters.dialects.paths import Place, find, get, replace, steps
from handoff_filters.dialects.spec import StreamAborted, holds
from handoff_filters.engine import checkpoint, is_allowed, value_of
from handoff_filters.engine.findings import Finding
from handoff_filters.engine.handles import HANDLE_LENGTH
from handoff_filters.engine.scanner import Scanner
from handoff_filters.messages import codec
from handoff_filters.messages.restoring import spelling, weak
from handoff_filters.messages.restoring.memory import Entry, Memory
from handoff_filters.rules.randomness import worth_learning

# On one socket, whose scanner cannot forget a value. Several times what the memory holds.
MAX_DECLARED = 8192
_KEY_BLOCKS = ("private-key", "private-key-body", "putty-key")
_BETWEEN_LINES = re.compile(r"((?:\s|\\{1,16}+[nrt])++)")
_CALL_PATHS = [(steps(path), row) for row in calls.CALLS for path in row.paths]
_Found = tuple[Place, dict[str, Any], Call]


def find_calls(message: dict[str, Any]) -> Iterator[_Found]:
    for path, row in _CALL_PATHS:
        if path[0] in message:
            for place, item in find(message, path):
                checkpoint()
                if isinstance(item, dict) and holds(row.when, item):
                    yield place, item, row


def tool_name(item: dict[str, Any], namespace: Any = None) -> str:
    """A name in a namespace, as of an MCP server, is not the agent's own tool of that name."""
    name, namespace = item.get("name"), namespace or item.get("namespace")
    if not isinstance(name, str):
        return ""
    return name if namespace in (None, "", "functions") else f"{namespace}.{name}"


def concerns_a_trip(texts: list[str], watched: list[str]) -> bool:
    """Whether an item's keys and strings may offer a tool, or hold a stand-in or watched value."""
    text = "\n".join(texts)
    return "tools" in texts or spelling.may_hold_stand_in(text) or any(it in text for it in watched)


class Incomplete(Exception):
    """A request must be scanned again, with the items that were left out of it."""


def _require_all(is_partial: bool) -> None:
    if is_partial:
        raise Incomplete


class Trip:
    """One client's request and its reply, or all those on one WebSocket."""

    def __init__(
        self, memory: Memory, owner: str, handle: Callable[[str], str], tools: Iterable[str] = ()
    ) -> None:
        self.offered: frozenset[str] = frozenset()  # The local tools of the latest request.
        self.shown = ""  # Its strings that hold a handle, as the model got them.
        self._memory, self._owner, self._handle = memory, owner, handle
        self.globs = tuple(glob.lower() for glob in tools)
        # All that the latest request holds, which may be more than the memory keeps.
        self._entries: dict[str, Entry] = {}
        self._declared: set[str] = set()
        self._watched: set[str] = set()

    def is_local(self, name: str) -> bool:
        return name.lower() in calls.LOCAL_TOOLS or _matches(name, self.globs)

    def watch(self) -> list[str]:
        """Once a request is scanned: the values that only this trip looks for in its calls."""
        self._watched = {it.raw for it in self._entries.values() if not worth_learning(it.raw)}
        self._watched |= {it.plain for it in self._memory.restored(self._owner) if it.settings}
        return sorted(self._watched)

    def entry(self, stand_in: str) -> Entry | None:
        return self._entries.get(stand_in) or self._memory.get(self._owner, stand_in)

    def mark_restored(self, stand_in: str, entry: Entry) -> None:
        entry.is_restored = entry.raw != stand_in
        self._memory.put(self._owner, stand_in, entry)

    def declare_restored(self, scanner: Scanner) -> bool:
        """Have a scanner hide what was restored, wherever it stands. True if any is new to it."""
        entries = self._memory.restored(self._owner)
        fresh = {it for entry in entries for it in (entry.raw, entry.plain)} - self._declared
        self._declared |= fresh
        if len(self._declared) > MAX_DECLARED:
            raise StreamAborted("stream_too_large", "too many values were restored; reconnect")
        values: list[str] = []
        for value in fresh:
            if not is_allowed(scanner, value):
                values += weak.encodings(value) if weak.is_weak(value) else [value]
        for value in values:
            with suppress(ValueError):  # Too short to be told from other text.
                scanner.declare([value])
        return bool(values)

    def has_handle(self, finding: Finding) -> bool:
        value = value_of(finding)
        return bool(self.offered and value and value.is_whole)

    def stand_in(self, finding: Finding) -> str | None:
        """A value's handle, or one for each line of a key block. None asks for a marker."""
        value = value_of(finding)
        if not (value and self.has_handle(finding)):
            return None
        parts = _BETWEEN_LINES.split(value.raw) if finding.rule in _KEY_BLOCKS else [value.raw]
        parts[::2] = [part and self._add(part) for part in parts[::2]]
        return "".join(parts)

    def begin(self, request: Any, scanner: Scanner) -> bool:
        """Take the client's next message. True if it offers a local tool, and is for `hide`."""
        self.declare_restored(scanner)
        if not (isinstance(request, dict) and request.keys() & calls.REQUEST_KEYS):
            return False
        # On a socket, a turn that continues a reply need not offer its tools again.
        if (names := list(_offered_names(request))) or not request.get("previous_response_id"):
            self.offered = frozenset(filter(self.is_local, names))
        self._entries = {}
        return bool(self.offered)

    def hide(
        self, request: Any, scanner: Scanner, redact: Callable[[Any], Any], is_partial: bool
    ) -> Any:
        """Put a request through `redact`, whose gate takes its stand-ins from here.

        A request that `is_partial` lacks items that concern no trip by themselves. If they might
        do so beside the others, this raises Incomplete and leaves the request as it was.
        """
        if is_partial and any(_stand_ins([result for _, result, _ in _results(request)])):
            raise Incomplete  # Whether they are literals depends on the calls' names.
        earlier = list(find_calls(request))
        literals = set() if is_partial else set(self._literals(request, earlier))
        local = [it for it in earlier if self.is_local(it[2].tool or tool_name(it[1]))]
        places = [(*place, row.arguments) for place, _, row in local]
        texts = dict(_parse_arguments(request, local))
        try:
            clean = redact(request)
            self._mark_written([get(clean, place) for place in places], is_partial)
            self._keep(clean, {it for place in places if isinstance(it := get(clean, place), str)})
            if self.declare_restored(scanner):
                _require_all(is_partial)
                self._keep(clean := redact(clean), set())
            if entries := self._weak_entries(scanner):
                if any(entry.plain not in self._watched for entry in entries.values()):
                    _require_all(is_partial)
                self._hide_weak(clean, local, entries)
            self.shown = "\n".join(filter(spelling.may_hold_stand_in, _strings(clean)))
            for place, text in texts.items():
                if (parsed := get(clean, place)) != get(request, place):
                    text = codec.rewrite(text.encode(), parsed).decode()
                replace(clean, place, text)
        finally:
            for place, text in texts.items():
                replace(request, place, text)
        for literal in literals:
            if not self.entry(literal):
                self._entries[literal] = Entry(literal, literal)
                self._memory.put(self._owner, literal, self._entries[literal])
        if get(clean, steps(calls.STREAMED_ARGUMENTS)):
            replace(clean, steps(calls.STREAMED_ARGUMENTS), False)
        return clean

    def _weak_entries(self, scanner: Scanner) -> dict[str, Entry]:
        return {
            self._handle(entry.raw): entry
            for entry in self._memory.restored(self._owner)
            if entry.settings and not is_allowed(scanner, entry.raw)
        }

    def _hide_weak(self, clean: Any, local: list[_Found], entries: dict[str, Entry]) -> None:
        # By the call's id or, without one, its message's position: the result is in the next.
        written: dict[object, dict[str, str]] = {}
        for place, item, row in local:
            id_ = _call_id(clean, place, item)
            if handles := weak.hide_in_call(clean, (*place, row.arguments), entries):
                written.setdefault(repr(id_) if id_ else place[1], {}).update(handles)
        for place, _, id_ in _results(clean):
            key = repr(id_) if id_ else int(place[1]) - 1
            if key in written:
                weak.hide_in_result(clean, place, written[key])

    def _add(self, raw: str) -> str:
        handle = self._handle(raw)
        entry = self.entry(handle)
        self._entries[handle] = entry if entry and entry.raw == raw else Entry(raw, raw)
        return handle

    def _mark_written(self, arguments: list[Any], is_partial: bool) -> None:
        """Another node may have restored a value, or this one before a restart. Calls show it."""
        handles, text = set(_stand_ins(arguments)), "\n".join(_strings(arguments))
        for handle, entry in self._entries.items():
            checkpoint()
            is_written = handle in handles or (not worth_learning(entry.raw) and entry.raw in text)
            # Either may add a spelling of the value to those that every item is searched for.
            if (is_written and not entry.is_restored) or spelling.needs_escape(entry.raw):
                _require_all(is_partial)
            entry.is_restored |= is_written

    def _keep(self, clean: Any, free_texts: set[str]) -> None:
        """Note the spellings of the request's values, and put them in the memory."""
        for text in filter(spelling.may_hold_stand_in, _strings(clean) if self._entries else ()):
            is_script = text in free_texts and "tools." in text
            for match, is_quoted in spelling.stand_ins(text):
                handle, digits = match[0][:HANDLE_LENGTH], match[0][HANDLE_LENGTH:]
                if entry := self._entries.get(handle):
                    if digits:  # They followed the value, and the model has not added them.
                        whole = entry.raw + digits
                        entry = self._entries.setdefault(match[0], Entry(whole, whole))
                    if spelling.needs_escape(entry.raw):
                        spelling.note(entry, match, is_quoted or is_script)
        for handle, entry in self._entries.items():
            checkpoint()
            self._memory.put(self._owner, handle, entry)

    def _literals(self, request: dict[str, Any], earlier: list[_Found]) -> Iterator[str]:
        """Handles and markers that a file itself holds, and that so stand for themselves."""
        names = {
            repr(_call_id(request, place, item)): name
            for place, item, _ in earlier
            if (name := tool_name(item))
        }
        for _, result, id_ in _results(request):
            name = tool_name(result) or names.get(repr(id_), "")
            if not name or self.is_local(name) or _matches(name, calls.READING_TOOLS):
                yield from _stand_ins(result)


def _call_id(request: Any, place: Place, item: dict[str, Any]) -> Any:
    return item.get("call_id") or item.get("id") or get(request, (*place[:-1], "id"))


def _results(request: Any) -> Iterator[tuple[Place, dict[str, Any], Any]]:
    """Each tool result, with its call's id."""
    for path, when, id_key in calls.RESULTS:
        for place, result in find(request, steps(path)):
            if isinstance(result, dict) and holds(when, result):
                yield place, result, result.get(id_key)


def _offered_names(request: dict[str, Any]) -> Iterator[str]:
    tools = (tool for path in calls.TOOL_LISTS for _, tool in find(request, steps(f"{path}[]")))
    for tool in _objects(list(tools)):
        checkpoint()
        if tool.get("type") in calls.TYPED_TOOLS:
            if get(tool, ("environment", "type")) in (None, "local"):  # Else the provider runs it.
                yield tool["type"]
        elif tool.get("type") == "namespace":
            yield from (tool_name(it, tool.get("name")) for it in _objects(tool.get("tools")))
        else:
            declared = tool.get("functionDeclarations") or tool.get("function_declarations")
            nested = [tool, tool.get("function"), tool.get("custom")]
            yield from filter(None, map(tool_name, _objects(declared or nested)))


def _parse_arguments(request: dict[str, Any], found: list[_Found]) -> Iterator[tuple[Place, str]]:
    """Parse JSON arguments in place, so that a value there gets the handle that the model wrote."""
    for place, item, row in found:
        if row.form is Form.JSON and isinstance(text := item.get(row.arguments), str):
            data = text.encode(errors="surrogatepass")
            parsed = codec.loads_or_none(data)
            if isinstance(parsed, dict) and not codec.hides_text(data, parsed):
                replace(request, (*place, row.arguments), parsed)
                yield (*place, row.arguments), text


def _matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), glob) for glob in globs)


def _objects(values: Any) -> list[dict[str, Any]]:
    return [it for it in values if isinstance(it, dict)] if isinstance(values, list) else []


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif item and isinstance(item, dict | list):
            pending += reversed(item.values() if isinstance(item, dict) else item)


def _stand_ins(value: Any) -> Iterator[str]:
    for text in _strings(value):
        checkpoint()
        if spelling.may_hold_stand_in(text):
            yield from spelling.STAND_IN.findall(text)
