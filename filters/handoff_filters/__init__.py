"""Redact credentials from text that arrives in pieces."""

from handoff_filters.engine.findings import Finding, RiskMeter, Scanned, render
from handoff_filters.engine.scanner import Scanner, TooManyChannels
from handoff_filters.redactor import Redactor
from handoff_filters.rules.rule import RuleError
from handoff_filters.stream import ByteStream, Stream

__all__ = [
    "ByteStream",
    "Finding",
    "Redactor",
    "RiskMeter",
    "RuleError",
    "Scanned",
    "Scanner",
    "Stream",
    "TooManyChannels",
    "render",
]
