"""The scanner and the risk gate: text goes in chunk by chunk, and safe text comes out.

A *scanner* reads one conversation, and a *channel* is one text in it. An *anchor* is a literal
that wakes a rule; the text after it is a *candidate*, held until it proves a secret or not. A
*known value* is hidden wherever it stands. The scanner hands out *pieces*: safe text, and a
*finding* for each secret. The *gate* gives each finding a *stand-in*, and applies the risk action.
"""

from handoff_filters.engine.findings import MARKER_OPENING, Piece, value_of
from handoff_filters.engine.gate import STALL_S, RiskGate
from handoff_filters.engine.handles import HANDLE, keyed_hash, make_handle
from handoff_filters.engine.hidden import HiddenValue, unescape
from handoff_filters.engine.known import MAX_LEARNED_LENGTH
from handoff_filters.engine.locator import Locator
from handoff_filters.engine.memory import ScanMemory
from handoff_filters.engine.pacing import PAUSE, checkpoint
from handoff_filters.engine.parts import Parts
from handoff_filters.engine.scanner import (
    allow_values,
    explain_failure,
    held_findings,
    hold_values,
    is_allowed,
    learn_found,
    learned_count,
    memory_of,
    redact_with_evidence,
    scan_count,
    shows_known_value,
    use_memory,
)

__all__ = [
    "HANDLE",
    "MARKER_OPENING",
    "MAX_LEARNED_LENGTH",
    "PAUSE",
    "STALL_S",
    "HiddenValue",
    "Locator",
    "Parts",
    "Piece",
    "RiskGate",
    "ScanMemory",
    "allow_values",
    "checkpoint",
    "explain_failure",
    "held_findings",
    "hold_values",
    "is_allowed",
    "keyed_hash",
    "learn_found",
    "learned_count",
    "make_handle",
    "memory_of",
    "redact_with_evidence",
    "scan_count",
    "shows_known_value",
    "unescape",
    "use_memory",
    "value_of",
]
