"""What a receiver would get of a text, chunk by chunk. Nothing is stored, logged or counted."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from handoff_filters import Scanner
from handoff_filters.engine import RiskGate
from handoff_gateway.core.findings.records import Mark
from handoff_gateway.core.streams.sealing import located


class Trial(Struct, frozen=True):
    text: Annotated[str, Meta(max_length=20_000)]
    chunk_size: Annotated[int, Meta(ge=1, le=20_000)] = 4
    on_risk: Literal["redact", "cutover"] = "cutover"


class Step(Struct, frozen=True, array_like=True):
    text: str
    held: int


class Cut(Struct, frozen=True):
    step: int
    rules: list[str]


class Playback(Struct, frozen=True):
    steps: list[Step]  # One for each chunk, and one for the stream's end.
    cut: Cut | None
    rest: str
    findings: list[tuple[str, str]]  # Each one's rule and confidence.
    exposed: list[Mark]  # The markers in `steps` whose values a live reader would have had.


def play(trial: Trial, scanner: Scanner, gate: RiskGate) -> Playback:
    size = trial.chunk_size
    chunks = [trial.text[at : at + size] for at in range(0, len(trial.text), size)]
    sent, held = [], []
    rest, cut = "", None
    for step, chunk in enumerate([*chunks, None]):
        gated = gate.feed(scanner.close() if chunk is None else scanner.feed(chunk))
        if gated.trigger:
            cut = Cut(step, list(gate.rules))
        sent.append(gated.sent)
        rest += gated.withheld
        held.append(scanner.held())

    # The answer gets the second look that a sealed entry does, so it holds no value that was found.
    parts = {"": [*sent, rest]}
    rescanned, late = scanner.fork().hindsight(parts, gate=gate)
    *safe, safe_rest = rescanned[""]
    return Playback(
        steps=list(map(Step, safe, held)),
        cut=cut,
        rest=safe_rest,
        findings=[(each.rule, each.confidence) for each in (*scanner.findings, *late)],
        exposed=[it.mark for it in located(parts, late, None) if it.was_logged and it.mark],
    )
