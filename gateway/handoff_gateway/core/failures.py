"""Any exception, as the coded error that a client may see."""

import logging

from handoff_gateway.diagnostics import log_exception
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Unavailable

logger = logging.getLogger("handoff_gateway")


def as_gateway_error(error: Exception) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    if isinstance(error, Unavailable):
        return GatewayError(Code.STORE_UNAVAILABLE, "the store is unavailable; try again")
    if isinstance(error, RecursionError):
        return GatewayError(Code.TOO_DEEP, "the JSON is nested too deeply")
    log_exception(logger, "a request failed", error)
    return GatewayError(Code.INTERNAL, "the gateway failed; its log has the place")
