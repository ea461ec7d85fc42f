"""An ended handoff as OpenTelemetry spans. Needs the `otel` extra.

Ids derive from the handoff and times come from its record, so whichever node ends a handoff, and
after however many restarts, its spans land in the same place. No attribute holds an agent's prose.
"""

import hashlib
import threading
from collections.abc import Sequence
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, StatusCode, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from handoff_gateway import __version__
from handoff_gateway.core.handoffs.record import Attempt, Handoff
from handoff_gateway.server.telemetry.recorder import Attributes
from handoff_gateway.server.telemetry.tracer import Moment

_NOT_ERRORS = ("completed", "cancelled")
_SHUTDOWN_S = 3.0


class _Place(NamedTuple):
    """Where a handoff's span hangs."""

    trace_id: int
    flags: TraceFlags
    parent: SpanContext | None
    links: Sequence[Link] = ()


class _DictatedIds(IdGenerator):
    """The SDK has no other way to be told a span's ids."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Spans:
    """Turns ended handoffs into OpenTelemetry spans, and exports them."""

    def __init__(self, endpoint: str | None, node: str) -> None:
        ours = {
            "service.name": "handoff-gateway",
            "service.version": __version__,
            "service.instance.id": node,
        }
        resource = Resource.create(ours).merge(OTELResourceDetector().detect())
        self._ids = _DictatedIds()
        self._provider = TracerProvider(
            resource=resource, id_generator=self._ids, shutdown_on_exit=False
        )
        if endpoint and not endpoint.endswith("/v1/traces"):
            endpoint = endpoint.rstrip("/") + "/v1/traces"
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
        self._tracer = self._provider.get_tracer("handoff_gateway", __version__)

    def close(self) -> None:
        """Send what is queued. The SDK alone would wait half a minute for a dead collector."""
        sending = threading.Thread(target=self._provider.shutdown, daemon=True)
        sending.start()
        sending.join(_SHUTDOWN_S)

    def export(self, lineage: Sequence[Handoff], moments: Sequence[Moment]) -> None:
        """`lineage` is the handoff, then its parent, and so on."""
        handoff, place = lineage[0], self._place(lineage)
        assert handoff.ended_at is not None
        self._ids.trace_id, self._ids.span_id = place.trace_id, _span_id(handoff)
        span = self._tracer.start_span(
            f"handoff {handoff.envelope.to}",
            _under(place.parent),
            attributes=_describe(handoff),
            links=place.links,
            start_time=_nanoseconds(handoff.created_at),
        )
        for moment in sorted(moments, key=lambda each: each.time):
            # The seal's findings are reported just after the commit that may end the handoff.
            time = min(moment.time, handoff.ended_at)
            span.add_event(moment.name, moment.attributes, _nanoseconds(time))
        for attempt in handoff.attempts:
            self._ids.span_id = _span_id(handoff, attempt.number)
            child = self._tracer.start_span(
                f"attempt {attempt.target}",
                _under(span.get_span_context()),
                attributes=_describe_attempt(handoff, attempt),
                start_time=_nanoseconds(attempt.started_at),
            )
            if attempt.accepted_at is not None:
                child.add_event("accepted", timestamp=_nanoseconds(attempt.accepted_at))
            _end(child, str(attempt.ending), attempt.ended_at or handoff.ended_at)
        _end(span, str(handoff.state), handoff.ended_at)

    def _place(self, lineage: Sequence[Handoff]) -> _Place:
        handoff, *ancestors = lineage
        given = _parse(handoff.envelope.traceparent)
        links = []
        if ancestors:
            parent, above = ancestors[0], self._place(ancestors)
            begun = [each for each in parent.attempts if each.started_at <= handoff.created_at]
            within = SpanContext(above.trace_id, _span_id(parent, len(begun)), True, above.flags)
            # A `traceparent` that was merely handed down says less than `parent` does.
            if given is None or handoff.envelope.traceparent == parent.envelope.traceparent:
                return _Place(above.trace_id, above.flags, within)
            links.append(Link(within))
        if given:
            return _Place(given.trace_id, given.trace_flags, given, links)
        trace_id = _digest(handoff, "trace", 16)
        sampling = self._provider.sampler.should_sample(Context(), trace_id, "handoff")
        is_sampled = sampling.decision is Decision.RECORD_AND_SAMPLE
        return _Place(trace_id, TraceFlags(int(is_sampled)), None)


def _describe(handoff: Handoff) -> Attributes:
    attributes: Attributes = {
        "handoff.id": handoff.id,
        "handoff.from": handoff.sender,
        "handoff.to": handoff.envelope.to,
        "handoff.mode": handoff.envelope.mode,
        "handoff.on_risk": handoff.on_risk,
        "handoff.state": str(handoff.state),
        "handoff.request.size": handoff.request.size,
        "handoff.reply.size": handoff.reply.size if handoff.reply else 0,
    }
    if handoff.verdict and handoff.verdict.error:
        attributes["error.type"] = handoff.verdict.error.code
    return attributes


def _describe_attempt(handoff: Handoff, attempt: Attempt) -> Attributes:
    attributes: Attributes = {
        "handoff.id": handoff.id,
        "handoff.attempt": attempt.number,
        "handoff.ending": str(attempt.ending),
    }
    if attempt.owner:
        attributes["handoff.agent"] = attempt.owner.agent
    if attempt.refusal:
        attributes["handoff.refusal.kind"] = attempt.refusal.kind
        attributes["handoff.refusal.disposition"] = attempt.refusal.disposition
    return attributes


def _end(span: trace.Span, ending: str, time: float) -> None:
    if ending not in _NOT_ERRORS:
        span.set_status(StatusCode.ERROR, ending)
    span.end(_nanoseconds(time))


def _parse(traceparent: str | None) -> SpanContext | None:
    carrier = {"traceparent": traceparent} if traceparent else {}
    context = TraceContextTextMapPropagator().extract(carrier, Context())
    found = trace.get_current_span(context).get_span_context()
    return found if found.is_valid else None


def _under(parent: SpanContext | None) -> Context:
    return trace.set_span_in_context(NonRecordingSpan(parent), Context()) if parent else Context()


def _span_id(handoff: Handoff, attempt: int = 0) -> int:
    return _digest(handoff, str(attempt), 8)


def _digest(handoff: Handoff, purpose: str, size: int) -> int:
    # With the time, since an id is free again once its handoff has been purged.
    seed = f"{handoff.id} {handoff.created_at!r} {purpose}".encode()
    return int.from_bytes(hashlib.blake2b(seed, digest_size=size).digest())


def _nanoseconds(time: float) -> int:
    return round(time * 1e6) * 1000
