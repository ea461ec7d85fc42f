"""JSON in and out of HTTP handlers. Errors carry the same codes as on the socket."""

from aiohttp import web
from aiohttp.typedefs import Handler

from handoff_gateway.core.failures import as_gateway_error
from handoff_gateway.protocol import events
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import Code, GatewayError

_BY_STATUS = {404: Code.NOT_FOUND, 413: Code.FRAME_TOO_LARGE}


def json_response(value: object, status: int = 200, **headers: str) -> web.Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", **headers}
    return web.Response(
        body=encode(value), status=status, content_type="application/json", headers=headers
    )


def error_response(error: GatewayError, status: int | None = None) -> web.Response:
    response = json_response(events.Error.of(error), status or Code(error.code).status)
    if error.code == Code.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    if error.retryable:
        response.headers["Retry-After"] = "1"
    return response


def has_left(request: web.Request) -> bool:
    """Whether the client has gone. aiohttp does not tell a handler that is waiting."""
    return request.transport is None or request.transport.is_closing()


@web.middleware
async def coded_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        # aiohttp's own text can quote the request.
        code = _BY_STATUS.get(error.status, Code.BAD_REQUEST)
        response = error_response(GatewayError(code, error.reason), error.status)
        if allowed := error.headers.get("Allow"):
            response.headers["Allow"] = allowed
        return response
    except (web.HTTPException, ConnectionError):
        raise
    except Exception as error:
        coded = as_gateway_error(error)
        if request.writer.output_size and request.transport:
            request.transport.abort()  # The response has begun, and must not pass for whole.
        return error_response(coded)
