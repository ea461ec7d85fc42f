"""Structure that puts a secret far from what announces it.

A *scope* is the stretch of text that one anchor governs: the rows under a header, the lines of a
key block. It reads that text as it comes, and points out each *spot* where a value may start. From
there on the value is matched and judged like any other.
"""

from handoff_filters.rules.scopes.base import Opening, Scope, Spot
from handoff_filters.rules.scopes.fields import (
    Block,
    CookieHeader,
    CookieList,
    Fields,
    Items,
    KubernetesSecret,
    Successor,
)
from handoff_filters.rules.scopes.keys import HexDump, KeyBlock, WrappedJwt, WrappedKey
from handoff_filters.rules.scopes.lines import CommandOutput, NextLine, Records, Sentence
from handoff_filters.rules.scopes.tables import Copy, Dump, Insert, Rows, Table

SCOPES: dict[str, type[Scope]] = {
    "block": Block,
    "command-output": CommandOutput,
    "cookie-header": CookieHeader,
    "cookie-list": CookieList,
    "copy": Copy,
    "dump": Dump,
    "fields": Fields,
    "hex-dump": HexDump,
    "insert": Insert,
    "items": Items,
    "key-block": KeyBlock,
    "kubernetes-secret": KubernetesSecret,
    "next-line": NextLine,
    "records": Records,
    "rows": Rows,
    "sentence": Sentence,
    "successor": Successor,
    "table": Table,
    "wrapped-jwt": WrappedJwt,
    "wrapped-key": WrappedKey,
}

__all__ = ["SCOPES", "Opening", "Scope", "Spot"]
