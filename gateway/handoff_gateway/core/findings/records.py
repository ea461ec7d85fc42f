"""The stored form of findings. Fields may be added with a default, and never renamed or removed."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from handoff_filters import Finding

T = TypeVar("T")

Action: TypeAlias = Literal[
    "redacted", "cutover", "review", "blocked", "handle", "passed", "observed"
]

# By the risk action that was due.
RISK_ACTIONS: dict[str, Action] = {
    "redact": "redacted",
    "cutover": "cutover",
    "review": "review",
    "block": "blocked",
    "observe": "observed",
}

_MAX_MARKS = 100
_MAX_NAMES = 16  # Of a credential's rules, senders or receivers. Its records have them all.


class Origin(NamedTuple):
    """Who said something, to whom, and where."""

    via: str
    place: str
    sender: str
    receiver: str
    handoff: str | None = None
    call: str | None = None


class Mark(Struct, frozen=True):
    """A marker in a sealed stream: the one after `index` others in its channel and turn."""

    channel: str
    index: int
    turn: int = 1
    among: int = 0  # The channel's markers at that time. A later revision adds more, and moves it.


class Sighting(NamedTuple):
    """A finding, and what became of its value."""

    finding: Finding
    action: Action
    exposed: bool = False
    mark: Mark | None = None


class FindingRecord(Struct, frozen=True, kw_only=True):
    """The sightings of one credential at one origin. `time` and `call` are the latest one's."""

    id: str = ""
    time: float
    first_time: float
    rule: str
    confidence: str
    sender: str = field(name="from")
    receiver: str = field(name="to")
    via: str
    place: str
    handoff: str | None = None
    call: str | None = None
    action: Action
    fingerprint: str | None  # None if the record counts the many values of a flood.
    exposed: bool = False
    count: int = 1
    marks: tuple[Mark, ...] = ()  # The markers that stand where a reader had the value.

    def identified(self) -> "FindingRecord":
        """With an id that every node gives to the same sighting, so that repeats add up."""
        what = self.fingerprint, self.rule, self.confidence, self.action, self.exposed
        where = self.sender, self.receiver, self.via, self.place, self.handoff
        return replace(self, id=sha256(repr((what, where)).encode()).hexdigest()[:15])

    def folded(self, *, keep_origin: bool = True) -> "FindingRecord":
        """As part of a flood, which is counted by rule and not by credential."""
        folded = replace(self, fingerprint=None, handoff=None, call=None, marks=())
        return (folded if keep_origin else replace(folded, sender="*", receiver="*")).identified()

    def after(self, earlier: "FindingRecord | None") -> "FindingRecord":
        if earlier is None:
            return self
        return replace(
            self,
            time=max(self.time, earlier.time),
            first_time=min(self.first_time, earlier.first_time),
            count=self.count + earlier.count,
            marks=_first(_MAX_MARKS, earlier.marks, self.marks),
        )

    @property
    def rules(self) -> tuple[str, ...]:
        return (self.rule,)

    @property
    def agents(self) -> tuple[str, ...]:
        return self.sender, self.receiver


class Credential(Struct, frozen=True, kw_only=True):
    """All the records of one fingerprint, summed up."""

    fingerprint: str
    time: float
    first_time: float
    rules: tuple[str, ...] = ()
    confidence: str = "low"
    senders: tuple[str, ...] = field(default=(), name="from")
    receivers: tuple[str, ...] = field(default=(), name="to")
    exposed: bool = False
    exposed_to: tuple[str, ...] = ()
    passed: bool = False  # It was let through on purpose, as a login to its own upstream is.
    count: int = 0
    # Each alert target that has been told, and whether of an exposure.
    alerted: dict[str, bool] = {}

    def seen(self, record: FindingRecord) -> "Credential":
        return replace(
            self,
            time=max(self.time, record.time),
            first_time=min(self.first_time, record.first_time),
            rules=_first(_MAX_NAMES, self.rules, record.rules),
            confidence="high" if "high" in (self.confidence, record.confidence) else "low",
            senders=_first(_MAX_NAMES, self.senders, [record.sender]),
            receivers=_first(_MAX_NAMES, self.receivers, [record.receiver]),
            exposed=self.exposed or record.exposed,
            exposed_to=_first(_MAX_NAMES, self.exposed_to, [record.receiver] * record.exposed),
            passed=self.passed or record.action == "passed",
            count=self.count + record.count,
        )

    @property
    def id(self) -> str:
        return self.fingerprint

    @property
    def agents(self) -> tuple[str, ...]:
        return *self.senders, *self.receivers, *self.exposed_to


def _first(limit: int, old: Iterable[T], new: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys((*old, *new)))[:limit]
