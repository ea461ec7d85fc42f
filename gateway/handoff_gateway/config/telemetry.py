"""What the gateway reports of itself: metrics and traces."""

from typing import Annotated

from msgspec import Meta

from handoff_gateway.config.routes import Section


class Telemetry(Section, frozen=True, kw_only=True):
    """The `[telemetry]` table."""

    metrics: bool = True
    metrics_need_token: bool | None = None  # Unset: unless the gateway binds to loopback.
    traces: bool = False
    otlp_endpoint: Annotated[str, Meta(pattern=r"^https?://")] | None = None

    def __post_init__(self) -> None:
        if self.otlp_endpoint and not self.traces:
            raise ValueError("`otlp_endpoint` has no effect without `traces = true`")
