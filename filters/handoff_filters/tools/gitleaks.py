"""Convert a gitleaks configuration to a rule file.

A gitleaks pattern is split into what stands before the secret, the secret, and what follows. If
the part before it, or the secret itself, begins with a few fixed strings, those become anchors
and the rule is live. Otherwise it can only try long words, in the strict profile.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from handoff_filters.rules.loading import Document, built_in_documents
from handoff_filters.rules.patterns import CATEGORIES, REPEATS, UNBOUNDED, Node, nodes, parse
from handoff_filters.rules.rule import MAX_ANCHOR, MAX_NAME, OPENERS, RuleError
from handoff_filters.rules.validation import MIN_ANCHOR, check_rule, validate

Status = Literal["live", "strict-only", "rejected"]
_Part = tuple[Node, bool]  # A piece of a pattern, and whether it ignores case.

_MAX_ANCHORS = 32
_POSIX = {
    "alnum": "A-Za-z0-9",
    "alpha": "A-Za-z",
    "digit": "0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "space": r"\s",
    "word": r"\w",
    "xdigit": "0-9A-Fa-f",
}
_GO_TOKEN = re.compile(
    r"(?s)\\Q.*?(?:\\E|$)|\\x\{\w+\}|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^]])*\]|\(\?[ims-]+\)|."
)


@dataclass
class Conversion:
    """The converted file, and what became of each rule."""

    document: dict[str, Any] = field(default_factory=lambda: {"rules": {}, "allowlists": []})
    outcomes: list[tuple[str, Status, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def toml(self) -> str:
        tables = [(f"[rules.{_toml(name)}]", it) for name, it in self.document["rules"].items()]
        tables += [("[[allowlists]]", it) for it in self.document["allowlists"]]
        return "\n".join(
            header + "\n" + "".join(f"{key} = {_toml(value)}\n" for key, value in table.items())
            for header, table in tables
        )


def _toml(value: Any) -> str:
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _from_go(pattern: str) -> str:
    """Rewrite RE2 syntax for Python. A flag in mid-pattern holds to the end of its group."""
    output: list[str] = []
    flags: list[list[str]] = [[]]  # For each open group, the flag groups opened inside it.
    for token in _GO_TOKEN.findall(pattern):
        if token.startswith("\\Q"):
            token = re.escape(token[2:].removesuffix("\\E"))
        elif token.startswith("\\x{") and re.fullmatch("[0-9A-Fa-f]+", token[3:-1]):
            token = f"\\U{token[3:-1]:0>8}"
        elif token.startswith("["):
            inside = re.sub(r"\[:(\w+):\]", lambda it: _POSIX.get(it[1], "\\p"), token[1:])
            token = "[" + re.sub(r"(\\.)|([\[&~|])", lambda it: it[1] or f"\\{it[2]}", inside)
        elif token.startswith("(?"):
            token = token[:-1] + ":"
            flags[-1].append(token)
        elif token == "(":
            flags.append([])
        elif token == ")" and len(flags) > 1:
            token += ")" * len(flags.pop())
        elif token == "|":
            token = ")" * len(flags[-1]) + "|" + "".join(flags[-1])
        output.append("\\Z" if token == "\\z" else token)
    return "".join(output) + ")" * len(flags[0])


def _ignores_case(group: Any, outside: bool) -> bool:
    return bool(group[1] & re.I) or (outside and not group[2] & re.I)


def _flatten(tree: Any, secret: int, fold: bool = False) -> Iterator[_Part | None]:
    """The pattern as one sequence, with None at each edge of the secret's group."""
    for kind, argument in nodes(tree):
        if kind != "SUBPATTERN":
            yield (kind, argument), fold
            continue
        edge = [None] if argument[0] == secret else []
        yield from (*edge, *_flatten(argument[3], secret, _ignores_case(argument, fold)), *edge)


def _write(kind: str, argument: Any) -> str:
    """One node of a syntax tree as a pattern again, with no capturing groups."""

    def sequence(tree: Any) -> str:
        return "".join(_write(*node) for node in nodes(tree))

    if kind == "LITERAL":
        return re.escape(chr(argument)) if argument >= 32 else f"\\x{argument:02x}"
    if kind == "NOT_LITERAL":
        return f"[^{_write('LITERAL', argument)}]"
    if kind == "RANGE":
        return "-".join(_write("LITERAL", code) for code in argument)
    if kind == "CATEGORY":
        return CATEGORIES[str(argument)]
    if kind == "IN":
        return f"[{sequence(argument)}]"
    if kind == "BRANCH":
        return f"(?:{'|'.join(map(sequence, argument[1]))})"
    if kind == "SUBPATTERN":
        flag = "i" if argument[1] & re.I else "-i" if argument[2] & re.I else ""
        return f"(?{flag}:{sequence(argument[3])})"
    if kind in REPEATS:
        least, most, body = argument
        count = f"{least}" if least == most else f"{least},{'' if most == UNBOUNDED else most}"
        single = len(body) == 1 and nodes(body)[0][0] not in (*REPEATS, "AT")
        inner = sequence(body) if single else f"(?:{sequence(body)})"
        return f"{inner}{{{count}}}{'?' if kind == 'MIN_REPEAT' else ''}"
    if kind == "AT":
        return {"AT_BOUNDARY": r"\b", "AT_NON_BOUNDARY": r"\B"}.get(str(argument), "$")
    if kind in ("ANY", "NEGATE"):
        return "." if kind == "ANY" else "^"
    raise RuleError("its pattern uses syntax that RE2 does not have")


def _pattern(parts: list[_Part]) -> str:
    folds = {fold for _, fold in parts}
    if folds == {True}:
        return f"(?i:{''.join(_write(*node) for node, _ in parts)})"
    return "".join(f"(?i:{_write(*node)})" if fold else _write(*node) for node, fold in parts)


def _strings(kind: str, argument: Any) -> list[str] | None:
    """Everything that a node matches, if that is a few fixed strings."""
    if kind == "LITERAL":
        return None if chr(argument) in OPENERS else [chr(argument)]
    if kind == "IN" and len(argument) <= 6:
        options = [_strings(*node) for node in nodes(argument)]
    elif kind == "BRANCH":
        options = [_whole(tree) for tree in argument[1]]
    elif kind == "SUBPATTERN":
        options = [_whole(argument[3])]
    elif kind in REPEATS and argument[:2] == (0, 1):
        options = [_whole(argument[2]), [""]]
    else:
        return None
    return None if None in options else [text for texts in options for text in texts or ()]


def _whole(tree: Any) -> list[str] | None:
    texts, used = _opening([(node, False) for node in nodes(tree)])
    return texts if used == len(tree) else None


def _opening(parts: list[_Part]) -> tuple[list[str], int]:
    """The fixed strings that the parts start with, and how many parts those take."""
    texts = [""]
    for used, (node, _) in enumerate(parts):
        longer = [text + more for text in texts for more in _strings(*node) or ()]
        if not 0 < len(longer) <= _MAX_ANCHORS or max(map(len, longer)) > MAX_ANCHOR:
            return texts, used
        texts = longer
    return texts, len(parts)


def _split(rule: Mapping[str, Any]) -> tuple[list[_Part], list[_Part], list[_Part]]:
    try:
        tree = parse(_from_go(rule["regex"]))
    except RuleError as error:
        raise RuleError(f"its pattern {error}") from None
    parts = list(_flatten(tree, rule.get("secretGroup") or 1))
    edges = [at for at, part in enumerate(parts) if part is None]
    if not edges and rule.get("secretGroup"):
        raise RuleError("its secret group is optional, repeated or missing")
    start, end = edges or (0, len(parts))
    before, secret, after = (
        [part for part in section if part]
        for section in (parts[:start], parts[start:end], parts[end:])
    )
    return before, secret, after


def _entry(rule: Mapping[str, Any]) -> dict[str, Any]:
    if "path" in rule:
        raise RuleError("it depends on a file's path, and a stream has none")
    if rule.get("required") or rule.get("skipReport"):
        raise RuleError("it is part of a composite rule")
    if not isinstance(rule.get("regex"), str):
        raise RuleError("it has no `regex`")
    before, secret, after = _split(rule)
    while secret and secret[0][0][0] == "AT":
        before.append(secret.pop(0))
    while secret and secret[-1][0][0] == "AT":
        after.insert(0, secret.pop())
    entry: dict[str, Any] = {"kind": str(rule.get("description", rule["id"]))}

    # What stands before the anchor is dropped, so the rule can only match more than it did.
    for skip in range(len(before) + 1):
        parts = before[skip:] or secret[:-1]
        anchors, used = _opening(parts)
        if min(map(len, anchors)) >= MIN_ANCHOR:
            entry["anchors"] = sorted(set(anchors))
            if any(fold or "(?i:" in _write(*node) for node, fold in parts[:used]):
                entry["ignore_case"] = True
            if skip and before[skip - 1][0][0] == "AT":
                entry["word_start"] = True
            if before[skip:]:
                entry |= {"general": True, "lead": _pattern(parts[used:])}
            else:
                secret = secret[used:]
            break
    else:
        if any(node[0] != "AT" for node, _ in before):
            entry["behind"] = _pattern([part for part in before if part[0][0] != "AT"])
    entry["value"] = _pattern(secret)

    # A closing delimiter misses a key before a full stop, so any non-word character will do.
    tail = _pattern(after)
    if tail:
        entry["tail"] = (
            r"(?![A-Za-z0-9])" if "$" in tail.replace("\\$", "") or tail == r"\b" else tail
        )
    entry["check"] = "anything"
    if rule.get("entropy"):
        entry["entropy"] = rule["entropy"]
    check_rule(entry, {})
    return entry


def _add_allowlists(conversion: Conversion, owner: Mapping[str, Any], names: dict[str, str]) -> int:
    """Carry over what applies to a secret's own text. Returns how many lists lost something."""
    lost = 0
    for source in [*owner.get("allowlists", ()), *filter(None, [owner.get("allowlist")])]:
        for key in ("stopwords", "regexes", "targetRules"):
            if not isinstance(source.get(key, []), list):  # Each letter would count as an item.
                raise RuleError(f"an allowlist's `{key}` must be a list of strings")
        on_secret = source.get("regexTarget", "secret") == "secret"
        targets = [owner["id"]] if "id" in owner else source.get("targetRules", names)
        allowlist = {"rules": [names[target] for target in targets if target in names]}
        if source.get("stopwords"):
            allowlist["contains"] = [word for word in source["stopwords"] if word]
        patterns = [_from_go(it) for it in source.get("regexes", ())]
        if usable := [it for it in patterns if on_secret and _is_safe(it)]:
            allowlist["patterns"] = usable
        conjunction = str(source.get("condition", "")).upper() == "AND"
        lost += conjunction or len(usable) < len(patterns)
        if allowlist["rules"] and len(allowlist) > 1 and not conjunction:
            conversion.document["allowlists"].append(allowlist)
    return lost


def _is_safe(pattern: str) -> bool:
    try:
        validate({"allowlists": [{"patterns": [pattern]}]}, ())
    except RuleError:
        return False
    return True


def convert(config: Document) -> Conversion:
    """Convert a parsed gitleaks file. Raises RuleError if it is not one."""
    rules = config.get("rules")
    if rules is None and "extend" in config:
        raise RuleError("has no rules of its own; import the file that it extends")
    if not isinstance(rules, list) or not all(
        isinstance(rule, dict) and isinstance(rule.get("id"), str) for rule in rules
    ):
        raise RuleError("not a gitleaks file: it needs [[rules]] tables, each with an `id`")
    try:
        return _convert(config, rules)
    except (TypeError, AttributeError):
        raise RuleError("not a gitleaks file: a rule or allowlist has the wrong shape") from None


def _convert(config: Document, rules: list[dict[str, Any]]) -> Conversion:
    conversion = Conversion()
    names: dict[str, str] = {}
    for rule in rules:
        # The prefix keeps imported names apart from the built-in ones.
        name = "gitleaks-" + re.sub(r"[^A-Za-z0-9_.-]+", "-", rule["id"])
        try:
            if name[:MAX_NAME] in conversion.document["rules"]:
                raise RuleError("an earlier rule has the same id")
            entry = _entry(rule)
        except RuleError as error:
            conversion.outcomes.append((rule["id"], "rejected", str(error)))
            continue
        names[rule["id"]] = name[:MAX_NAME]
        conversion.document["rules"][name[:MAX_NAME]] = entry
        reasons = [] if "anchors" in entry else ["no fixed text comes before the secret"]
        if _add_allowlists(conversion, rule, names):
            reasons.append("an allowlist that needs more than the secret was left out")
        status: Status = "live" if "anchors" in entry else "strict-only"
        conversion.outcomes.append((rule["id"], status, "; ".join(reasons)))
    if _add_allowlists(conversion, config, names):
        conversion.notes.append("A global allowlist that needs more than the secret was left out.")
    if "extend" in config:
        conversion.notes.append("[extend] is not followed: import that file too.")
    validate(conversion.document, built_in_documents())
    return conversion
