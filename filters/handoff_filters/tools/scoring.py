"""Measure recall and false findings on a labelled corpus."""

import json
import os
from dataclasses import dataclass, field

from handoff_filters.engine.findings import Finding, render
from handoff_filters.redactor import Redactor
from handoff_filters.text import read_text

_RUN = 8


def is_hidden(secret: str, output: str) -> bool:
    """No 8 characters in a row of the secret's second half (of all of a short one) are left."""
    part = secret[len(secret) // 2 :] if len(secret) >= 2 * _RUN else secret
    return not any(part[at : at + _RUN] in output for at in range(max(len(part) - _RUN, 0) + 1))


@dataclass
class Score:
    """Totals so far. Misses and false findings give a place and a rule, never text."""

    secrets: int = 0
    hidden: int = 0
    major: int = 0
    major_hidden: int = 0
    clean_bytes: int = 0
    misses: list[dict[str, str | int | bool]] = field(default_factory=list)
    false_findings: list[dict[str, str | int]] = field(default_factory=list)

    def add_file(self, redactor: Redactor, path: str | os.PathLike[str], chunk: int) -> None:
        """Score a JSON Lines file. A row without a `secret` counts as clean."""
        for line, row in enumerate(read_text(path).split("\n"), 1):
            if not row.strip():
                continue
            text, secret, label, major = _parse(row, f"{path}: line {line}")
            scanner = redactor.scanner()
            pieces = [
                p for at in range(0, len(text), chunk) for p in scanner.feed(text[at : at + chunk])
            ]
            pieces += scanner.close()
            place: dict[str, str | int] = {"file": str(path), "line": line}
            if not secret:
                self.clean_bytes += len(text.encode("utf-8", "surrogatepass"))
                self.false_findings += [
                    {**place, "rule": it.rule, "start": it.start, "end": it.end}
                    for it in pieces
                    if isinstance(it, Finding)
                ]
                continue
            hidden = is_hidden(secret, render(pieces))
            self.secrets += 1
            self.hidden += hidden
            self.major += major
            self.major_hidden += major and hidden
            if not hidden:
                self.misses.append({**place, "rule": label, "major": major})


def _parse(line: str, place: str) -> tuple[str, str, str, bool]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        raise ValueError(f"{place} is not valid JSON; give one object on each line") from None
    if not isinstance(row, dict) or not isinstance(row.get("text"), str):
        raise ValueError(f'{place} needs a "text" string')
    if "secret" not in row and "secret" in (key.strip().lower() for key in row):
        raise ValueError(f'{place}: spell the key "secret", or the row would count as clean')
    if row.get("major") not in (True, False, None):
        raise ValueError(f'{place}: "major" must be true or false')
    secret = row.get("secret") or ""
    if not isinstance(secret, str) or secret not in row["text"]:
        raise ValueError(f'{place}: "secret" must be a part of "text"')
    return row["text"], secret, str(row.get("rule", "")), bool(row.get("major"))
