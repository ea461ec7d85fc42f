"""Scans an ended stream again, whole."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from itertools import groupby, islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from handoff_filters import Finding, Scanner
from handoff_filters.engine import MARKER_OPENING, Parts, checkpoint
from handoff_gateway.core.findings.records import Mark, Sighting
from handoff_gateway.core.lender import Lender
from handoff_gateway.core.streams.log import each_piece, encode_batch
from handoff_gateway.core.value_scanner import ScannedJson, action_for, lending_gate
from handoff_gateway.protocol.codec import encode
from handoff_gateway.store.contract import LogEntry

_PIECES_PER_ENTRY = 64
_SLICE_CHARS = 1 << 16
_MARKER = re.compile(re.escape(MARKER_OPENING))


class NewFinding(NamedTuple):
    """A value that only the second scan found."""

    finding: Finding
    was_logged: bool  # Before the cut, where a reader may have had it.
    mark: Mark | None  # Its marker, unless a handle stands for it.


class Sealed(NamedTuple):
    """An ended stream's blackboard value, and what scanning it again has changed."""

    value: ScannedJson
    revised_log: list[LogEntry] | None  # Set when hindsight changed text that had gone out.
    new_findings: list[NewFinding]
    lender: Lender | None

    def sightings(self, on_risk: str, *, was_read: bool, turn: int = 1) -> list[Sighting]:
        """The new findings, given the risk action that made the cut."""
        return [
            Sighting(
                finding,
                action_for(finding, "redact" if was_logged else on_risk, self.lender),
                exposed=was_logged and was_read,
                mark=replace(mark, turn=turn) if mark and was_logged and was_read else None,
            )
            for finding, was_logged, mark in self.new_findings
        ]


def seal(
    scanner: Scanner,
    entries: Sequence[LogEntry],
    rest: Mapping[str, str],
    findings: Sequence[Finding],
    evidence: Mapping[str, Any],
    lender: Lender | None = None,
) -> Sealed:
    """Build the blackboard value from the log's `entries` and each channel's text past the cut."""
    parts: dict[str, list[str]] = defaultdict(list, {channel: [] for channel in ("", *rest)})
    for text, channel in each_piece(entries):
        parts[channel].append(text)
    for channel, texts in parts.items():
        texts.append(rest.get(channel, ""))

    rescanned, found = scanner.hindsight(parts, gate=lending_gate(lender))

    new_findings = list(located(parts, found, lender))
    revised = any(each.was_logged for each in new_findings)
    listed = [
        {"rule": each.rule, "confidence": each.confidence, "channel": each.channel}
        for each in (*findings, *found)
    ]
    value = _encode(rescanned, listed, {"revised": revised, **evidence})
    return Sealed(value, _relog(entries, rescanned) if revised else None, new_findings, lender)


def _relog(entries: Sequence[LogEntry], parts: Mapping[str, Sequence[str]]) -> list[LogEntry]:
    """The log with other text, piece for piece, so that a reader's `seq` keeps its place."""
    cursors = {channel: iter(texts) for channel, texts in parts.items()}
    pieces = ((next(cursors[channel]), channel) for _, channel in each_piece(entries))
    log, position = [], 0
    while batch := list(islice(pieces, _PIECES_PER_ENTRY)):
        position += len(batch)
        log.append(LogEntry(position, encode_batch(batch)))
    return log


def _encode(
    parts: Mapping[str, Sequence[str]], findings: Sequence[Any], fields: Mapping[str, Any]
) -> ScannedJson:
    """The entry's JSON. One call to the encoder could not pause, however long the text."""
    out = BytesIO()

    def write_channel(texts: Sequence[str]) -> None:
        out.write(b'{"text":"')
        out.writelines(encode(text)[1:-1] for _, text in _slices(Parts(texts)))
        out.write(b'","rest":"')
        out.writelines(encode(text)[1:-1] for _, text in _slices(texts[-1]))
        out.write(b'"')

    write_channel(parts[""])
    out.write(b',"findings":%b,"channels":{' % encode(findings))
    for number, channel in enumerate(filter(None, parts)):
        out.write(b"%b%b:" % (b"," if number else b"", encode(channel)))
        write_channel(parts[channel])
        out.write(b"}")
    out.write(b"}," + encode(fields)[1:])
    return ScannedJson(out.getvalue())


def _slices(text: Parts | str, overlap: int = 0) -> Iterator[tuple[int, str]]:
    """Each slice and its start, with a checkpoint."""
    for start in range(0, len(text), _SLICE_CHARS):
        checkpoint()
        yield start, text[start : start + _SLICE_CHARS + overlap]


def located(
    parts: Mapping[str, Sequence[str]], findings: Sequence[Finding], lender: Lender | None
) -> Iterator[NewFinding]:
    for channel, in_channel in groupby(findings, lambda finding: finding.channel):
        text = Parts(parts[channel])
        starts = _marker_starts(text)
        logged, markers, position = len(text) - len(parts[channel][-1]), 0, 0
        found = [(it, bool(lender and lender.handle_for(it))) for it in in_channel]
        among = len(starts) + sum(not is_lent for _, is_lent in found)
        for finding, is_lent in found:
            checkpoint()
            first = bisect_left(starts, position)
            markers += bisect_right(starts, finding.start - len(MARKER_OPENING), first) - first
            mark = None if is_lent else Mark(channel, markers, among=among)
            yield NewFinding(finding, finding.start < logged, mark)
            markers, position = markers + bool(mark), finding.end


def _marker_starts(text: Parts) -> Sequence[int]:
    windows = _slices(text, overlap=len(MARKER_OPENING) - 1)
    return array("q", (at + it.start() for at, each in windows for it in _MARKER.finditer(each)))
