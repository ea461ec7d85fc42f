"""JSON-RPC 2.0 as A2A uses it. No error quotes the request."""

from enum import IntEnum
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from handoff_gateway.core.failures import as_gateway_error
from handoff_gateway.protocol.errors import Code

Json: TypeAlias = dict[str, Any]
CallId: TypeAlias = str | int | float | None

_ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"


class Call(Struct, frozen=True):
    """A JSON-RPC request, less its id."""

    jsonrpc: Literal["2.0"]
    method: str
    params: Any = {}


class Reason(IntEnum):
    """The error codes of JSON-RPC and of A2A."""

    JSON_PARSE = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    TASK_NOT_FOUND = -32001
    TASK_NOT_CANCELABLE = -32002
    PUSH_NOTIFICATION_NOT_SUPPORTED = -32003
    UNSUPPORTED_OPERATION = -32004
    CONTENT_TYPE_NOT_SUPPORTED = -32005
    VERSION_NOT_SUPPORTED = -32009


class RpcError(Exception):
    """A failure that is answered as JSON-RPC's `error`."""

    def __init__(self, reason: Reason, message: str, **details: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.details = details


def as_rpc_error(error: Exception, **details: str) -> RpcError:
    """The gateway's own code goes along in the details."""
    if isinstance(error, RpcError):
        return error
    coded = as_gateway_error(error)
    if coded.code == Code.BAD_JSON:
        reason = Reason.JSON_PARSE
    elif coded.code == Code.UNKNOWN_ID:
        reason = Reason.TASK_NOT_FOUND
    elif coded.retryable or coded.code == Code.INTERNAL:
        reason = Reason.INTERNAL_ERROR
    else:
        reason = Reason.INVALID_PARAMS
    retryable = "true" if coded.retryable else "false"
    return RpcError(reason, coded.message, code=coded.code, retryable=retryable, **details)


def success(call_id: CallId, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": call_id, "result": result}


def failure(call_id: CallId, error: RpcError) -> Json:
    info = {
        "@type": _ERROR_INFO,
        "reason": error.reason.name,
        "domain": "a2a-protocol.org",
        "metadata": error.details,
    }
    problem = {"code": error.reason, "message": error.message, "data": [info]}
    return {"jsonrpc": "2.0", "id": call_id, "error": problem}
