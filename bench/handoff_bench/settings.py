"""What a run measures, and for how long."""

from msgspec import Struct


class Settings(Struct, frozen=True, kw_only=True):
    """The benchmark's flags, as a report records them."""

    streams: int = 100
    rate: float = 50.0  # Tokens a second, in each stream.
    seconds: float = 0.5
    repeats: int = 3
    p99_bound_ms: float = 10.0
    soak_seconds: float = 600.0
    scale: float = 1.0
    thorough: bool = False  # With the contenders and the steps that a quick look leaves out.
    corpus: str | None = None
    url: str | None = None
    baseline: str | None = None  # A checkout of another version.
    subject: str | None = None  # Somebody else's endpoint or proxy.
    prompt_kb: tuple[float, ...] = ()

    @property
    def total_rate(self) -> float:
        return self.streams * self.rate

    def scaled(self, size: int, least: int = 1) -> int:
        return max(least, round(size * self.scale))
