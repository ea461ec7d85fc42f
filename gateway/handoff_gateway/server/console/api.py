"""`/console/api`: for the console that is served with it, and not a stable interface."""

from typing import Annotated

import msgspec
from aiohttp import web

from handoff_gateway import __version__
from handoff_gateway.core import indexes
from handoff_gateway.core.findings.listing import Filter
from handoff_gateway.core.findings.records import Credential
from handoff_gateway.core.findings.service import Findings
from handoff_gateway.protocol import names
from handoff_gateway.protocol.codec import convert
from handoff_gateway.server.api.queries import read_query
from handoff_gateway.server.api.routes import GATEWAY, Routes
from handoff_gateway.server.auth.access import (
    Caller,
    authenticate_operator,
)
from handoff_gateway.server.console import family, playground, traffic
from handoff_gateway.server.relay.upstreams import UPSTREAMS
from handoff_gateway.server.telemetry.census import take_census
from handoff_gateway.server.telemetry.meter import Meter
from handoff_gateway.server.telemetry.prometheus import METER
from handoff_gateway.server.transport.bodies import read_json
from handoff_gateway.server.transport.responses import json_response

routes = Routes("console")

_EXPOSED_READ = 5
_MAX_FOLDER_READS = 40
_KEYS_PER_READ = 200
_PAST_KEYS = "\U0010ffff"  # Sorts after every character of a key.


class _Since(msgspec.Struct):
    after: float = 0  # The time of the last sample that the page has.


class _Folders(msgspec.Struct):
    prefix: str = ""
    after: Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")] = ""  # An earlier answer's `next`.


@routes.add("GET /console/api/overview", who=authenticate_operator)
async def overview(request: web.Request, caller: Caller) -> web.Response:
    gateway, meter = request.app[GATEWAY], request.app.get(METER)
    since = read_query(request, _Since)
    redactor, upstreams = gateway.redactor, gateway.config.upstreams
    return json_response(
        {
            "time": gateway.clock(),
            "version": __version__,
            "ruleset": redactor.version,
            "rules": len(redactor.rule_names),
            "profile": redactor.profile,
            "is_relay": gateway.config.is_relay,
            "routes": list(gateway.config.routes),
            "exposed": await _exposed(gateway.findings),
            "writable": gateway.store.writable,
            "observing": [name for name, each in upstreams.items() if each.on_risk == "observe"],
            **msgspec.structs.asdict(await take_census(gateway)),
            "metrics": meter and _metrics(request.app, meter, since.after),
        }
    )


async def _exposed(findings: Findings) -> list[Credential]:
    """The latest, less those that were allowed as false findings."""
    allowed = findings.allowlist.entries
    wanted = Filter(exposed=True, limit=_EXPOSED_READ + len(allowed))
    found, _ = await findings.repository.credentials.page(wanted)
    return [each for each in found if each.fingerprint not in allowed][:_EXPOSED_READ]


def _metrics(app: web.Application, meter: Meter, after: float) -> dict[str, object]:
    totals = meter.totals()
    return {
        "samples": [sample for sample in meter.history if sample.time > after],
        "findings": totals.counters.get("findings", {}),
        "scanned": totals.total("scanned_characters"),
        "traffic": traffic.rows(app[GATEWAY].config, app[UPSTREAMS], totals),
        "cutovers": totals.total("cutovers"),
    }


@routes.add("GET /console/api/family/{id}", who=authenticate_operator)
async def family_tree(request: web.Request, caller: Caller) -> web.Response:
    return json_response(await family.tree(request.app[GATEWAY], request.match_info["id"]))


@routes.add("GET /console/api/folders", who=authenticate_operator)
async def folders(request: web.Request, caller: Caller) -> web.Response:
    """The prefixes one `/` longer than the given one. Each costs one read, however full it is."""
    gateway = request.app[GATEWAY]
    query = read_query(request, _Folders)
    prefix = gateway.value_scanner.check("the prefix", query.prefix, names.KEY_PREFIX)
    found: list[str] = []
    after = max(prefix, query.after + _PAST_KEYS * query.after.endswith("/"))
    for _ in range(_MAX_FOLDER_READS):
        keys = await gateway.store.members(
            indexes.KEYS, after=after, before=prefix + _PAST_KEYS, limit=_KEYS_PER_READ
        )
        if not keys:
            return json_response({"folders": found, "next": None})
        parts = (key.removeprefix(prefix).partition("/") for key in keys)
        if folder := next((f"{prefix}{name}/" for name, slash, _ in parts if slash), None):
            found.append(folder)
        after = folder + _PAST_KEYS if folder else keys[-1]
    return json_response({"folders": found, "next": after.removesuffix(_PAST_KEYS)})


@routes.add("POST /console/api/playground", who=authenticate_operator)
async def play(request: web.Request, caller: Caller) -> web.Response:
    gateway = request.app[GATEWAY]
    trial = convert(await read_json(request), playground.Trial)
    scanner, gate = gateway.value_scanner.scanner(), gateway.value_scanner.gate(trial.on_risk)
    run, size = gateway.background.scheduler.run, len(trial.text)
    return json_response(await run(playground.play, trial, scanner, gate, size=size))
