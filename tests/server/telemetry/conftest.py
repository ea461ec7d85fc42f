import os

import pytest
from aiohttp import web

from handoff_gateway.server.process.run import listening
from tests.support import needs
from tests.support.gateway import eventually


class Collector:
    """The receiving end of OTLP over HTTP."""

    def __init__(self):
        service = needs.module("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
        self._decode = service.ExportTraceServiceRequest.FromString
        self.url = None
        self.raw = b""
        self.spans = []

    @property
    def config(self):
        return {"traces": True, "otlp_endpoint": self.url}

    async def receive(self, request):
        body = await request.read()
        self.raw += body
        for resource in self._decode(body).resource_spans:
            for scope in resource.scope_spans:
                self.spans += scope.spans
        return web.Response(content_type="application/x-protobuf")

    async def of(self, handoff_id):
        """The span of a handoff, and then those of its attempts."""

        async def found():
            own = [span for span in self.spans if handoff_id in _strings(span)]
            own.sort(key=lambda span: (span.name.startswith("attempt"), span.start_time_unix_nano))
            return own and own[0].name.startswith("handoff") and own

        return await eventually(found)


def _strings(span):
    return [each.value.string_value for each in span.attributes if each.key == "handoff.id"]


@pytest.fixture
async def collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    collector, app = Collector(), web.Application(client_max_size=1 << 26)
    app.router.add_post("/v1/traces", collector.receive)
    async with listening(app, "127.0.0.1", 0) as collector.url:
        yield collector
