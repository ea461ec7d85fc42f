"""`/v1/findings`: which credential was seen where, and the false findings that are allowed."""

from typing import Annotated, TypeAlias

from aiohttp import web
from msgspec import Meta, Struct, structs

from handoff_gateway.core.findings.allowlist import Allowance
from handoff_gateway.core.findings.fingerprints import fingerprints_in
from handoff_gateway.core.findings.listing import Filter
from handoff_gateway.core.findings.records import Credential, FindingRecord
from handoff_gateway.core.findings.repository import FindingRepository
from handoff_gateway.protocol.codec import convert
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.protocol.requests import PageSize
from handoff_gateway.server.api import alerts
from handoff_gateway.server.api.queries import PageCursor, UnixTime, read_query
from handoff_gateway.server.api.routes import GATEWAY, Routes
from handoff_gateway.server.auth.access import Caller, authenticate_operator
from handoff_gateway.server.transport.bodies import read_json
from handoff_gateway.server.transport.responses import json_response

routes = Routes("findings")

_Name: TypeAlias = Annotated[str, Meta(max_length=256, pattern=r"^[^\x00]*$")]
_Fingerprint: TypeAlias = Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]


class CredentialsQuery(Struct, frozen=True):
    """Which credentials to list. Times bound the latest sighting; a fingerprint decides alone."""

    fingerprint: _Fingerprint | None = None
    rule: _Name | None = None
    agent: _Name | None = None
    exposed: bool | None = None
    since: UnixTime | None = None
    until: UnixTime | None = None
    before: PageCursor | None = None
    limit: PageSize = 100


class FindingsQuery(CredentialsQuery, frozen=True):
    """Which records to list. `agent` is the sender or the receiver."""

    handoff: _Name | None = None


class FindingPage(Struct, frozen=True):
    """Some records, newest first, and the cursor of the next page."""

    findings: list[FindingRecord]
    next: str | None


class CredentialInfo(Credential, frozen=True, kw_only=True):
    """A credential's summary, and whether it is allowed as a false finding."""

    allowed: bool


class CredentialPage(Struct, frozen=True):
    """Some credentials, last seen first, and the cursor of the next page."""

    credentials: list[CredentialInfo]
    next: str | None = None


class Matches(CredentialPage, frozen=True):
    """With `other_secret`, some findings were recorded under another secret and cannot match."""

    other_secret: bool = False


class Pasted(Struct, frozen=True):
    """A credential to look for. It is neither stored nor logged."""

    credential: Annotated[str, Meta(min_length=1, max_length=65536)]


class AllowRequest(Struct, frozen=True):
    """Why a finding is false."""

    note: Annotated[str, Meta(max_length=200)] = ""


class Allowances(Struct, frozen=True):
    """The allowed fingerprints, oldest first."""

    allowed: list[Allowance]


class SigningKey(Struct, frozen=True):
    """The key with which alerts are signed."""

    key: str


class _Named(Struct, frozen=True):
    fingerprint: _Fingerprint


async def _up_to_date(request: web.Request) -> FindingRepository:
    findings = request.app[GATEWAY].findings
    await findings.recorder.flush()
    return findings.repository


def _described(request: web.Request, credential: Credential) -> CredentialInfo:
    allowed = request.app[GATEWAY].findings.allowlist.entries
    return CredentialInfo(**structs.asdict(credential), allowed=credential.fingerprint in allowed)


@routes.add(
    "GET /v1/findings",
    "Findings, newest first",
    FindingPage,
    who=authenticate_operator,
    query=FindingsQuery,
)
async def list_findings(request: web.Request, caller: Caller) -> web.Response:
    wanted = Filter(**structs.asdict(read_query(request, FindingsQuery)))
    return json_response(FindingPage(*await (await _up_to_date(request)).records.page(wanted)))


@routes.add(
    "GET /v1/findings/credentials",
    "Findings, summed up by credential",
    CredentialPage,
    who=authenticate_operator,
    query=CredentialsQuery,
)
async def list_credentials(request: web.Request, caller: Caller) -> web.Response:
    wanted = Filter(**structs.asdict(read_query(request, CredentialsQuery)))
    credentials, cursor = (await _up_to_date(request)).credentials, None
    if wanted.fingerprint:
        found = [each for _, each in (await credentials.load([wanted.fingerprint])).values()]
    else:
        found, cursor = await credentials.page(wanted)
    return json_response(CredentialPage([_described(request, each) for each in found], cursor))


@routes.add(
    "POST /v1/findings/match",
    "Whether, and under which fingerprint, a credential was seen",
    Matches,
    who=authenticate_operator,
    body=Pasted,
)
async def match_credential(request: web.Request, caller: Caller) -> web.Response:
    gateway = request.app[GATEWAY]
    pasted = convert(await read_json(request), Pasted).credential
    fingerprints = await gateway.background.scheduler.run(
        fingerprints_in, gateway.secret, gateway.redactor, pasted, size=len(pasted)
    )
    repository = await _up_to_date(request)
    found = await repository.credentials.load(fingerprints)
    credentials = [_described(request, it) for _, it in found.values()]
    return json_response(Matches(credentials, other_secret=await repository.has_other_secret()))


@routes.add(
    "GET /v1/findings/allowed", "The allowed fingerprints", Allowances, who=authenticate_operator
)
async def list_allowed(request: web.Request, caller: Caller) -> web.Response:
    allowlist = request.app[GATEWAY].findings.allowlist
    await allowlist.refresh()
    return json_response(Allowances(list(allowlist.entries.values())))


@routes.add(
    "PUT /v1/findings/allowed/{fingerprint}",
    "Let a false finding's value pass from now on",
    Allowance,
    who=authenticate_operator,
    body=AllowRequest,
)
async def allow(request: web.Request, caller: Caller) -> web.Response:
    gateway, fingerprint = request.app[GATEWAY], read_query(request, _Named).fingerprint
    note = convert(await read_json(request), AllowRequest).note if request.body_exists else ""
    found = await (await _up_to_date(request)).credentials.load([fingerprint])
    if not found:
        raise GatewayError(Code.NOT_FOUND, "no finding has this fingerprint")
    note = gateway.redactor.redact_json(note)
    allowlist = gateway.findings.allowlist
    return json_response(await allowlist.allow(caller.agent, found[fingerprint][1], note))


@routes.add(
    "DELETE /v1/findings/allowed/{fingerprint}",
    "Hide an allowed value again",
    {204: None},
    who=authenticate_operator,
)
async def disallow(request: web.Request, caller: Caller) -> web.Response:
    fingerprint = read_query(request, _Named).fingerprint
    await request.app[GATEWAY].findings.allowlist.disallow(caller.agent, fingerprint)
    return web.Response(status=204)


@routes.add(
    "GET /v1/findings/signing-key",
    "The key with which alerts are signed",
    SigningKey,
    who=authenticate_operator,
)
async def signing_key(request: web.Request, caller: Caller) -> web.Response:
    return json_response(SigningKey(alerts.signing_key(request.app[GATEWAY].secret)))
