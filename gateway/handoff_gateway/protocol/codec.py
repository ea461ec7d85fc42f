"""JSON to frames and back, with errors that name the cause and never quote the input."""

import json
import re
import sys
from typing import Any, TypeVar

import msgspec

from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.protocol.requests import Chunk, Request

T = TypeVar("T")

encode = msgspec.json.Encoder().encode

_decode_request = msgspec.json.Decoder(Request).decode

# msgspec's other messages quote the value that it rejected.
_QUOTES_NOTHING = re.compile(r"Expected |Object missing required field |Number out of range")
_PATH = re.compile(r" - at `(\$[\w.\[\]]*)`\Z")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode_request(raw: bytes | str) -> Request:
    try:
        request: Request = _decode_request(raw)
    except msgspec.ValidationError as error:
        problem = _explain(str(error))
    except (msgspec.DecodeError, ValueError, RecursionError):
        problem = None
    else:
        return request
    if problem:
        raise problem
    return to_request(_parse_with_surrogates(raw))


def decode_json(raw: bytes | str) -> Any:
    """Any JSON document. Its strings may hold lone surrogates; `convert` mends them."""
    try:
        return msgspec.json.decode(raw)
    except (msgspec.DecodeError, ValueError, RecursionError):
        pass
    return _parse_with_surrogates(raw)


def to_request(parsed: Any) -> Request:
    request: Request = convert(parsed, Request)  # type: ignore[arg-type]
    if isinstance(request, Chunk):
        # Half of a surrogate pair is left for the stream, where the next chunk may complete it.
        return msgspec.structs.replace(request, text=parsed["text"])
    return request


def convert(parsed: Any, shape: type[T], *, strict: bool = True) -> T:
    try:
        return msgspec.convert(_mend_all(parsed), shape, strict=strict)
    except msgspec.ValidationError as error:
        problem = _explain(str(error))
    except RecursionError:
        problem = _too_deep()
    raise problem  # Outside the handler, so that no traceback chains to the quoted input.


def mend(text: str) -> str:
    """Join surrogate pairs, and replace each lone surrogate with U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _mend_all(value: Any) -> Any:
    if isinstance(value, str):
        return mend(value)
    if isinstance(value, list):
        return [_mend_all(item) for item in value]
    if isinstance(value, dict):
        return {_mend_all(key): _mend_all(item) for key, item in value.items()}
    return value


def _parse_with_surrogates(raw: bytes | str) -> Any:
    try:
        text = raw if isinstance(raw, str) else raw.decode("utf-8-sig")
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except json.JSONDecodeError as error:
        problem = GatewayError(Code.BAD_JSON, f"not valid JSON at character {error.pos}")
        # From Python 3.12 the parser goes past the recursion limit, and meets later mistakes first.
        if _open_containers(error.doc[: error.pos]) > sys.getrecursionlimit():
            problem = _too_deep()
    except UnicodeDecodeError as error:
        problem = GatewayError(Code.BAD_JSON, f"not valid UTF-8 at byte {error.start}")
    except ValueError:
        problem = GatewayError(Code.BAD_JSON, "a number is not finite, or is too long")
    except RecursionError:
        problem = _too_deep()
    raise problem


def _open_containers(start_of_json: str) -> int:
    count = _STRING.sub("", start_of_json).count
    return count("[") + count("{") - count("]") - count("}")


def _finite(literal: str) -> float:
    number = float(literal)
    if number - number != 0:
        raise ValueError
    return number


def _too_deep() -> GatewayError:
    return GatewayError(Code.TOO_DEEP, "the JSON is nested too deeply")


def _explain(message: str) -> GatewayError:
    if _QUOTES_NOTHING.match(message):
        return GatewayError(Code.BAD_REQUEST, message)
    path = found[1] if (found := _PATH.search(message)) else "$"
    if path == "$.type":
        return GatewayError(Code.UNKNOWN_TYPE, "the frame's `type` is not one of this protocol")
    return GatewayError(Code.BAD_REQUEST, f"the value at `{path}` is not one of those allowed")
