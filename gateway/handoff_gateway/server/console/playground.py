"""What a receiver would get of a text, chunk by chunk. Nothing is stored, logged or counted."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from handoff_filters import Finding, RiskMeter, Scanner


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
    revised: bool  # Whether `steps` hide something that a live reader would have seen.


def play(trial: Trial, scanner: Scanner, meter: RiskMeter) -> Playback:
    size = trial.chunk_size
    chunks = [trial.text[at : at + size] for at in range(0, len(trial.text), size)]
    sent, held = [], []
    rest: list[str] = []
    rules: dict[str, None] = {}
    cut = None
    for step, chunk in enumerate([*chunks, None]):
        ready: list[str] = []
        for piece in scanner.close() if chunk is None else scanner.feed(chunk):
            if isinstance(piece, Finding) and not cut and trial.on_risk == "cutover":
                rules[piece.rule] = None
                cut = Cut(step, list(rules)) if meter.add(piece) else None
            (rest if cut else ready).append(piece.marker if isinstance(piece, Finding) else piece)
        sent.append("".join(ready))
        held.append(scanner.held())

    # The answer gets the second look that a sealed entry does, so it holds no value that was found.
    rescanned, late = scanner.fork().hindsight({"": [*sent, "".join(rest)]})
    *safe, safe_rest = rescanned[""]
    return Playback(
        steps=list(map(Step, safe, held)),
        cut=cut,
        rest=safe_rest,
        findings=[(each.rule, each.confidence) for each in (*scanner.findings, *late)],
        revised=safe != sent,
    )
