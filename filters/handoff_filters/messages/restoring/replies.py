"""The way back: finding a reply's local calls, holding each whole, and deciding what it gets.

What a call gets depends on its text alone, so its deltas and the events that repeat it agree.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from handoff_filters.dialects import calls
from handoff_filters.dialects.calls import Call, Form
from handoff_filters.dialects.paths import Place, get
from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.engine import RiskGate, value_of
from handoff_filters.engine.findings import Finding
from handoff_filters.engine.scanner import Scanner
from handoff_filters.messages import codec
from handoff_filters.messages.restoring import spelling
from handoff_filters.messages.restoring.arguments import Refused, Restoration, refusal
from handoff_filters.messages.restoring.trip import Trip, find_calls, tool_name
from handoff_filters.redactor import Redactor

_MAX_OPEN_CALLS, _MAX_REPORTED = 1024, 4096
_PIECE_COST = 8
_CREDENTIAL = (
    "Not run. This call held a credential of the kind {} that did not come from a file."
    " Copy the value from the file, or leave a placeholder for the user to fill in"
)


@dataclass(eq=False)
class OpenCall:
    """A call whose arguments come as deltas."""

    name: str
    id: Any
    row: Call
    # The pieces that are held, by channel: a shell call has one for each command.
    held: dict[str, list[str]] = field(default_factory=dict, repr=False)
    has_text: bool = False

    @property
    def form(self) -> Form:
        return self.row.streamed_as or _form(self.row, self.name)


class Restorer:
    """Gives the local calls of a trip's replies their values back.

    `report` gets each finding in a call once, and whether it passed.
    """

    def __init__(
        self,
        trip: Trip,
        redactor: Redactor,
        scanner: Scanner,
        report: Callable[[Finding, bool], None],
        max_held: int,
    ) -> None:
        self._trip, self._redactor, self._scanner, self._report = trip, redactor, scanner, report
        self._room = max_held
        self._open: dict[str, OpenCall] = {}  # By slot.
        self._opened_here: dict[Place, OpenCall] = {}
        self._reported: set[int] = set()

    @property
    def is_active(self) -> bool:
        return bool(self._trip.offered)

    def read(self, event: Any) -> None:
        """Take note of the calls that an event opens, since later deltas do not name the tool."""
        self._opened_here = {}
        if not (self._trip.offered and isinstance(event, dict)):
            return
        for place, item, row in find_calls(event):
            name = row.tool or tool_name(item)
            if name and place[0] in ("choices", "candidates", "item", "content_block"):
                slots = _slots(event, place)
                id_ = get(event, (*place[:-1], "id"))
                call = self._continued(slots[0], name, id_) if place[0] == "choices" else None
                self._opened_here[place] = call = call or OpenCall(name, id_, row)
                for slot in slots:
                    self._open.pop(slot, None)
                    self._open[slot] = call
        while len(self._open) > _MAX_OPEN_CALLS:
            del self._open[next(iter(self._open))]

    def _continued(self, slot: str, name: str, id_: Any) -> OpenCall | None:
        """Some Chat servers repeat the name in each delta, split it, or give calls one index."""
        call = self._open.get(slot)
        if call is None or (id_ and id_ != call.id):
            return None
        if name != call.name and not call.has_text:
            call.name += name
            return call
        return call if name == call.name and (call.held or not call.has_text) else None

    def local_call(self, event: Any, place: Place) -> OpenCall | None:
        """The local call that the delta at `place` belongs to."""
        call = self._opened_here.get(place[:-1]) or next(
            filter(None, map(self._open.get, _slots(event, place))), None
        )
        if call and call.name not in self._trip.offered:
            call.has_text |= bool(get(event, place))
            return None
        return call

    def feed(self, call: OpenCall, channel: str, text: str) -> str:
        """Hold a delta, unless it is the whole call."""
        if not text:
            return ""
        call.has_text = True
        is_first = channel not in call.held
        if is_first and call.form is Form.JSON and text[0] == "{" and spelling.is_json(text):
            return self.settle(text, Form.JSON)
        self._room -= len(text) + _PIECE_COST
        if self._room < 0:
            raise StreamAborted("stream_too_large", "a tool call is larger than max_body_bytes")
        call.held.setdefault(channel, []).append(text)
        return ""

    def close(self, call: OpenCall, channel: str) -> str:
        pieces = call.held.pop(channel, [])
        self._room += sum(len(piece) + _PIECE_COST for piece in pieces)
        text = "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return self.settle(text, call.form)

    def whole_calls(self, message: Any) -> Iterator[tuple[Place, Any]]:
        """The place of each local call's arguments that are there in full, and what they become."""
        if not (self._trip.offered and isinstance(message, dict)):
            return
        for place, item, row in find_calls(message):
            name, arguments = row.tool or tool_name(item), item.get(row.arguments)
            if arguments and name in self._trip.offered and place[0] not in calls.HISTORIES:
                if isinstance(arguments, str):
                    settled = self.settle(arguments, _form(row, name))
                else:
                    text = self.settle(codec.dumps(arguments).decode(), row.form)
                    settled = codec.loads(text.encode())
                yield (*place, row.arguments), settled
        key = calls.REPEATS.get(str(message.get("type")))
        if key and isinstance(message.get(key), str) and (call := self.local_call(message, (key,))):
            yield (key,), self.settle(message[key], call.form)

    def settle(self, text: str, form: Form) -> str:
        """A whole call's arguments as the client gets them."""
        found: list[Finding] = []
        # By a fork, so that a password which passes here is not hidden in the call's repeats.
        self._scanner.fork().redact(text, gate=RiskGate(on_finding=found.append))
        barred = [finding for finding in found if not self._may_pass(finding)]
        restoration, is_refused = Restoration(self._trip), False
        try:
            if barred:
                raise Refused(_CREDENTIAL.format(barred[0].rule))
            settled = restoration.restore(text, form)
        except Refused as refused:
            settled, is_refused = refusal(form, str(refused)), True
        else:
            for stand_in, entry in restoration.used.items():
                self._trip.mark_restored(stand_in, entry)
        for finding in found:
            value = value_of(finding)
            if (seen := hash((value and value.value, is_refused))) not in self._reported:
                if len(self._reported) < _MAX_REPORTED:
                    self._reported.add(seen)
                self._report(finding, not is_refused)
        return settled

    def _may_pass(self, finding: Finding) -> bool:
        """A value that the model copied from the request, or made up in no vendor's format."""
        value, rules = value_of(finding), self._redactor.rule_set.rules
        if not value or not value.is_whole or self._scanner.finds_declared(value.raw):
            return False
        # A line can read as a key only once a handle has shortened the line before it.
        if spelling.unescape(value.raw) in self._trip.shown or value.raw in self._trip.shown:
            return True
        return any(rule.general for rule in rules if rule.name == finding.rule)


def _form(row: Call, name: str) -> Form:
    return Form.SCRIPT if row.form is Form.TEXT and name == calls.SCRIPT_TOOL else row.form


def _slots(event: dict[str, Any], place: Place) -> list[str]:
    """The names by which an opening and its deltas refer to one call."""
    if place[0] in ("choices", "candidates"):
        call = get(event, (*place[:5], "index")) if "tool_calls" in place else None
        return [repr((get(event, (*place[:2], "index")) or 0, call or 0))]
    ids = {
        "item": event.get("item_id") or get(event, ("item", "id")),
        "index": event.get("output_index", event.get("index")),
    }
    return [repr((event.get("stream_id"), *it)) for it in ids.items() if it[1] is not None] or [""]
