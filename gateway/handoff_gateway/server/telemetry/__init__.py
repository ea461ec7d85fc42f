"""Metrics and traces. Give the gateway `observer_for(config)`, and `install` on its application.

The `Recorder` counts events into `Totals`, which the `Meter` adds up over workers. A `Census` is
counted in the store. The `Tracer` collects a handoff's moments, and `Spans` exports them.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web

from handoff_gateway.config import Config, ConfigError
from handoff_gateway.core.observer import Observer
from handoff_gateway.server.api.routes import GATEWAY
from handoff_gateway.server.relay.upstreams import UPSTREAMS
from handoff_gateway.server.telemetry import prometheus
from handoff_gateway.server.telemetry.meter import Meter, Workers
from handoff_gateway.server.telemetry.recorder import Recorder
from handoff_gateway.server.telemetry.tracer import Tracer


def observer_for(config: Config) -> Observer:
    return Recorder() if config.telemetry.metrics or config.telemetry.traces else Observer()


def install(app: web.Application) -> None:
    """Raises ConfigError if traces are wanted and cannot be had."""
    gateway = app[GATEWAY]
    recorder, settings = gateway.observer, gateway.config.telemetry
    if not isinstance(recorder, Recorder):
        return
    gateway.repository.after_commit.append(recorder.changed)
    if settings.metrics:
        _install_meter(app, recorder)
    if settings.traces:
        _install_tracer(app, recorder)


def follow_upstreams(app: web.Application) -> None:
    if isinstance(recorder := app[GATEWAY].observer, Recorder):
        for name, client in app[UPSTREAMS].clients.items():
            recorder.upstreams |= {(name, way): seen for way, seen in client.observers.items()}


def _install_meter(app: web.Application, recorder: Recorder) -> None:
    gateway, folder = app[GATEWAY], os.environ.get("HANDOFF_WORKERS_DIR")
    workers = Workers(Path(folder), gateway.node) if folder else None
    meter = app[prometheus.METER] = Meter(recorder, workers)

    async def metering(_: web.Application) -> AsyncIterator[None]:
        follow_upstreams(app)
        task = gateway.background.spawn(meter.run())
        yield
        task.cancel()
        meter.share()

    app.cleanup_ctx.append(metering)


def _install_tracer(app: web.Application, recorder: Recorder) -> None:
    try:
        from handoff_gateway.server.telemetry.spans import Spans
    except ImportError:
        message = "`telemetry.traces` needs the extra: pip install 'handoff-gateway[otel]'"
        raise ConfigError(message) from None
    gateway = app[GATEWAY]

    async def tracing(_: web.Application) -> AsyncIterator[None]:
        spans = Spans(gateway.config.telemetry.otlp_endpoint, gateway.node)
        bus = gateway.bus if gateway.store.shared else None
        tracer = Tracer(gateway.repository, bus, gateway.node, gateway.clock, spans.export)
        recorder.note = tracer.note
        gateway.repository.after_commit.append(tracer.changed)
        task = gateway.background.spawn(tracer.run())
        yield
        task.cancel()
        await tracer.flush()
        await asyncio.to_thread(spans.close)

    app.cleanup_ctx.append(tracing)
