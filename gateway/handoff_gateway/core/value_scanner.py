"""The way in for everything that is not a stream: names are checked, whole values scanned."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NewType

import msgspec

from handoff_filters import Finding, Redactor, Scanner
from handoff_filters.engine import RiskGate, checkpoint, explain_failure
from handoff_gateway.config import Config
from handoff_gateway.core.background import Background
from handoff_gateway.core.findings.records import RISK_ACTIONS, Action, Origin, Sighting
from handoff_gateway.core.findings.service import Findings
from handoff_gateway.core.lender import Lender
from handoff_gateway.core.observer import Observer
from handoff_gateway.core.rule_archive import RuleArchive
from handoff_gateway.diagnostics import log_exception
from handoff_gateway.protocol import names
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import Code, GatewayError

# JSON whose every string came from the scanner. The blackboard takes nothing else.
ScannedJson = NewType("ScannedJson", bytes)

_INLINE_BYTES = 4096  # Scanning this much does not hold up the other streams.


class ScannedValue(NamedTuple):
    """A redacted JSON value, with what was found in it."""

    json: ScannedJson
    findings: Sequence[Finding]
    scanner: Scanner  # Knows the values that it found.
    unlisted: int = 0  # How many more findings there were than a scanner keeps.
    lender: Lender | None = None
    characters: int = 0  # Of its JSON, as it came.

    @property
    def value(self) -> Any:
        return msgspec.json.decode(self.json)


@dataclass(eq=False)
class ValueScanner:
    """Checks names, scans whole values, and makes scanners and gates from the config."""

    redactor: Redactor  # A reload replaces it.
    _archive: RuleArchive
    _config: Config
    _background: Background
    _observer: Observer
    findings: Findings

    def is_clean(self, text: str, grammar: re.Pattern[str]) -> bool:
        return bool(grammar.fullmatch(text)) and self.redactor.redact(text) == text

    def check(
        self,
        what: str,
        text: str,
        grammar: re.Pattern[str] = names.NAME,
        knowing: Scanner | None = None,
    ) -> str:
        """A name is stored and shown as it is, so one that holds a secret is refused."""
        code = Code.BAD_KEY if grammar in (names.KEY, names.KEY_PREFIX) else Code.BAD_NAME
        if not grammar.fullmatch(text):
            raise GatewayError(code, f"{what} must be {names.GRAMMAR[grammar]}")
        if (knowing.fork() if knowing else self.redactor).redact(text) != text:
            raise GatewayError(code, f"{what} holds what looks like a credential; choose another")
        return text

    def scanner(self, secrets: Sequence[str] = ()) -> Scanner:
        # One more than the limit, which counts named channels only.
        scanner = self.redactor.scanner(max_channels=self._config.limits.channels + 1)
        self.declare(scanner, secrets)
        return self.findings.prepare(scanner)

    async def with_rules(self, version: str, scanner: Scanner) -> Scanner:
        """`scanner`, or a fork of it that has the rules with which a stream began."""
        if version in ("", scanner.version):
            return scanner
        return (await self._archive.restore(version, self.redactor)).adopt(scanner)

    def declare(self, scanner: Scanner, secrets: Sequence[str]) -> None:
        if not secrets:
            return
        if sum(map(len, secrets)) > 64 * 1024:
            raise GatewayError(Code.BAD_REQUEST, "`secrets` holds more than 65536 characters")
        try:
            scanner.declare(secrets)
        except ValueError as error:
            raise GatewayError(Code.BAD_REQUEST, f"`secrets`: {error}") from None

    def gate(
        self,
        action: str,
        on_finding: Callable[[Finding], None] | None = None,
        lender: Lender | None = None,
    ) -> RiskGate:
        handle_for = lender.handle_for if lender else None
        return RiskGate(action, self._config.risk.low_findings, on_finding, handle_for)

    def is_risky(self, findings: Sequence[Finding]) -> bool:
        return self.gate("block").weigh(findings)

    async def scan(
        self, value: Any, knowing: Scanner | None = None, lender: Lender | None = None
    ) -> ScannedValue:
        scanned = await self.scan_uncounted(
            value, knowing.fork() if knowing else self.scanner(), lender
        )
        self.count(scanned)
        return scanned

    async def scan_uncounted(
        self, value: Any, scanner: Scanner, lender: Lender | None = None
    ) -> ScannedValue:
        """For a value that may prove to be a repeat. If it does not, `count` it.

        This uses up `scanner`, which must have no findings yet. Go on with the result's.
        """
        raw = encode(value)
        depth = self._config.limits.json_depth
        if (size := len(raw)) <= _INLINE_BYTES:
            screened = _scan(raw, scanner, depth, lender)
        else:
            del raw  # A value that waits for its turn is not held twice.
            screened = await self._background.scheduler.run(
                lambda: _scan(encode(value), scanner, depth, lender), size=size, droppable=True
            )
        return screened

    def count(self, scanned: ScannedValue) -> None:
        self._observer.scanned_chars += scanned.characters
        for finding in scanned.findings:
            self._observer.found(finding)

    async def record(self, origin: Origin, scanned: ScannedValue, on_risk: str = "redact") -> None:
        """Record a value's findings, once it is known who gets it and which risk action applies."""
        if scanned.findings:
            sightings = [
                Sighting(finding, action_for(finding, on_risk, scanned.lender))
                for finding in scanned.findings
            ]
            await self.findings.recorder.record_all(origin, sightings, scanned.unlisted)


def lending_gate(lender: Lender | None) -> RiskGate:
    """A gate that only replaces values: by their handles, if they are lent."""
    return RiskGate(handle_for=lender.handle_for if lender else None)


def action_for(finding: Finding, on_risk: str, lender: Lender | None) -> Action:
    """What to record of a finding, given the risk action that was due."""
    if lender and on_risk != "block" and lender.handle_for(finding):
        return "handle"
    return RISK_ACTIONS[on_risk]


def scan_failure(error: Exception) -> GatewayError:
    log_exception(logging.getLogger("handoff_gateway"), "the scanner failed", error)
    return GatewayError(*explain_failure(error))


def _scan(raw: bytes, scanner: Scanner, max_depth: int, lender: Lender | None) -> ScannedValue:
    value = msgspec.json.decode(raw)
    if raw.count(b"[") + raw.count(b"{") > max_depth and _is_deeper(value, max_depth):
        raise GatewayError(Code.TOO_DEEP, f"the JSON is nested deeper than {max_depth} levels")
    try:
        clean = ScannedJson(encode(scanner.redact_json(value, gate=lending_gate(lender))))
    except (TimeoutError, ValueError) as error:
        raise scan_failure(error) from None
    unlisted = scanner.finding_count - len(scanner.findings)
    characters = len(raw if raw.isascii() else raw.decode())
    successor = scanner.fork() if scanner.finding_count else scanner
    return ScannedValue(clean, list(scanner.findings), successor, unlisted, lender, characters)


def _is_deeper(value: Any, levels: int) -> bool:
    checkpoint()
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(item, levels - 1) for item in items)
