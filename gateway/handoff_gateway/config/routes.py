"""Routes and queues: who gets a handoff, and what happens when an attempt goes wrong."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from handoff_gateway.protocol.envelope import Envelope, OnRisk, Positive, Seconds

Tries = Annotated[int, Meta(ge=1, le=50)]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the config file. Unknown keys are errors."""


class Step(Section, frozen=True, kw_only=True, omit_defaults=True):
    """One step of a route's fallback."""

    do: Literal["retry", "reroute", "escalate", "record"]
    times: Tries = 1
    backoff_s: Annotated[float, Meta(ge=0, le=3600)] = 0.5  # Doubles with each retry.
    to: str | None = None

    def __post_init__(self) -> None:
        if (self.do == "reroute") != (self.to is not None):
            raise ValueError("`to` is required with `reroute`, and only there")


class Condition(Section, frozen=True, kw_only=True):
    when: dict[str, Any]
    to: str

    def __post_init__(self) -> None:
        for path in self.when:
            if path.partition(".")[0] not in ("from", *Envelope.__struct_fields__):
                raise ValueError(f"`{path}` in `when` is not a field of the envelope")


class Model(Section, frozen=True, kw_only=True):
    """The language model that a route asks to choose an agent."""

    url: Annotated[str, Meta(pattern=r"^https?://")]
    name: str
    api_key_env: str | None = None
    timeout_s: Seconds = 10.0


class RiskChoice(Section, frozen=True, kw_only=True):
    """The default and the mildest `on_risk` of a route or a queue."""

    on_risk: OnRisk | None = None
    risk_floor: OnRisk | None = None


class Route(RiskChoice, frozen=True, kw_only=True):
    """How a name is resolved to an agent, and what follows a failed attempt."""

    by: Literal["static", "capability", "conditional", "model", "bids"] = "static"
    to: str | None = None
    capability: str | None = None
    candidates: list[str] = []
    rules: list[Condition] = []
    model: Model | None = None
    default: str | None = None
    bid_deadline_s: Annotated[float, Meta(gt=0, le=30)] = 2.0
    accept_timeout_s: Seconds | None = None
    complete_timeout_s: Seconds | None = None
    fallback: Annotated[list[Step], Meta(max_length=16)] | None = None
    watchers: list[str] = []

    def __post_init__(self) -> None:
        pool = self.candidates or self.capability
        needs: dict[str, tuple[object, str]] = {
            "static": (True, ""),
            "capability": (self.capability, "`capability`"),
            "conditional": (self.rules, "`rules`"),
            "model": (
                pool and self.model and self.default,
                "`model`, `default`, and `candidates` or `capability`",
            ),
            "bids": (pool, "`candidates` or `capability`"),
        }
        present, names = needs[self.by]
        if not present:
            raise ValueError(f'a route with by = "{self.by}" needs {names}')
        for key, kinds in _USED_BY.items():
            if getattr(self, key) and self.by not in kinds:
                raise ValueError(f'`{key}` has no effect on a route with by = "{self.by}"')


_USED_BY = {
    "to": {"static"},
    "capability": {"capability", "model", "bids"},
    "candidates": {"model", "bids"},
    "rules": {"conditional"},
    "model": {"model"},
    "default": {"capability", "conditional", "model", "bids"},
}


class Queue(RiskChoice, frozen=True, kw_only=True):
    """Who may work on a queue, its leases and its capacity."""

    capacity: Positive = 200_000
    lease_s: Seconds = 30.0
    max_deliveries: Tries = 5
    workers: tuple[str, ...] = ("*",)
