"""Any exception, as the coded error that a client may see."""

import errno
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
    if is_out_of_descriptors(error):
        return out_of_descriptors()
    log_exception(logger, "a request failed", error)
    return GatewayError(Code.INTERNAL, "the gateway failed; its log has the place")


def is_out_of_descriptors(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def out_of_descriptors() -> GatewayError:
    return GatewayError(Code.OVERLOADED, "the gateway has no file descriptors left; try again")
