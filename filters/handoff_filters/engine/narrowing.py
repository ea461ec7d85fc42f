"""Scanners with fewer rules, for content that most rules would only damage."""

from copy import copy
from functools import lru_cache
from typing import Literal

from handoff_filters.engine.ruleset import RuleSet, RuleSource
from handoff_filters.engine.scanner import Scanner

# The rules that need no context, or only the one for the gateway's own tokens.
Scope = Literal["formats", "own"]
_OWN_RULE = "handoff-gateway-token"


def narrowed(scanner: Scanner, scope: Scope) -> Scanner:
    """A fork that hides the same known values, but has only the rules in the scope."""
    twin = scanner.fork()
    twin._source = _narrowed(scanner._source, scanner._source.rules, scope)
    return twin


@lru_cache(maxsize=16)
def _narrowed(source: RuleSource, rules: RuleSet, scope: Scope) -> RuleSource:
    """A narrowed source equals the one that it came from, so the cache needs its rules too."""
    kept = [
        rule
        for rule in rules.rules
        if rule.name == _OWN_RULE or (scope == "formats" and not (rule.general and rule.built_in))
    ]
    twin = copy(source)
    twin.rules = RuleSet(kept, guarded=source._guarded)
    return twin
