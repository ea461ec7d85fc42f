"""What the client is told when the relay cannot do its job."""

import os
import ssl
from http import HTTPStatus
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.http_exceptions import ContentEncodingError

from handoff_filters.messages import MCP, Problem, StreamAborted, common_error, dumps, loads_or_none
from handoff_gateway.core.failures import is_out_of_descriptors, out_of_descriptors
from handoff_gateway.diagnostics import log_exception
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.filtering.call import log

_RETRYABLE = frozenset(code.value for code in Code if code.retryable)
_UNTRUSTED = "its certificate is not trusted (see ca_file)"


def explain(error: Exception) -> StreamAborted:
    """A failure in the relay's own words: a library's message may quote a URL or a payload."""
    if isinstance(error, StreamAborted):
        return error
    if is_out_of_descriptors(error):
        error = out_of_descriptors()
    if isinstance(error, GatewayError):
        return _aborted(Code(error.code), error.message)
    if isinstance(error, TimeoutError):
        what = "connect" if isinstance(error, aiohttp.ConnectionTimeoutError) else "read"
        return _aborted(Code.UPSTREAM_TIMEOUT, f"the upstream was silent past {what}_timeout_s")
    if isinstance(error, aiohttp.ClientConnectorError):
        return _aborted(
            Code.UPSTREAM_UNREACHABLE, f"cannot connect to the upstream: {_connect_failure(error)}"
        )
    if _is_undecodable(error):
        return _aborted(Code.BAD_ENCODING, "the upstream's body cannot be decompressed")
    if isinstance(error, aiohttp.ClientResponseError):
        return _aborted(Code.UPSTREAM_CUT_OFF, "the upstream's answer is not valid HTTP")
    if isinstance(error, aiohttp.ClientError | ConnectionError):
        return _aborted(Code.UPSTREAM_CUT_OFF, "the upstream's connection broke before the end")
    log_exception(log, "the relay failed", error)
    return _aborted(Code.INTERNAL, "the relay failed; its log says where")


def out_of_time() -> StreamAborted:
    return _aborted(Code.DRAINING, "the relay is shutting down, and drain_s has passed; try again")


def response(problem: Problem, request_body: bytes = b"") -> web.Response:
    """An HTTP error that both the gateway's SDK and the upstream's clients can read."""
    body = common_error(problem, {}) | {"retryable": problem.code in _RETRYABLE}
    if problem.code == Code.BLOCKED and (request := json_rpc_request(request_body)):
        # JSON-RPC reports an error inside a successful response.
        body = MCP.error(problem, request)
        problem = problem._replace(status=HTTPStatus.OK)
    # The model clients try any 5xx again, unless told not to.
    is_lasting = problem.code not in _RETRYABLE or problem.message.endswith(_UNTRUSTED)
    headers = {"x-should-retry": "false"} if is_lasting else None
    return web.json_response(body=dumps(body), status=problem.status, headers=headers)


def json_rpc_request(body: bytes) -> dict[str, Any] | None:
    request = loads_or_none(body) if b'"jsonrpc"' in body else None
    if isinstance(request, dict) and "jsonrpc" in request:
        return {"jsonrpc": "2.0", "id": request.get("id")}
    return None


def refusal(error: GatewayError) -> web.Response:
    return response(Problem(error.code, error.message, Code(error.code).status))


def _aborted(code: Code, message: str) -> StreamAborted:
    return StreamAborted(code, message, code.status)


def _is_undecodable(error: BaseException | None) -> bool:
    while error and not isinstance(error, ContentEncodingError):
        error = error.__cause__
    return error is not None


def _connect_failure(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return _UNTRUSTED
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    if isinstance(error.os_error, ssl.SSLError):
        return "the TLS handshake failed"
    return os.strerror(error.errno).lower() if error.errno else "the connection failed"
