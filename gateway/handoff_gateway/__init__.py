"""Stream tokens between AI agents, with credentials redacted mid-stream."""

__version__ = "0.1.0"
