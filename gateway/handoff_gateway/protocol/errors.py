"""Error codes, shared by the socket, HTTP and the SDK. No message ever quotes a payload."""

from enum import IntEnum, StrEnum


class Code(StrEnum):
    status: int
    retryable: bool

    def __new__(cls, value: str, status: int = 400, retryable: bool = False) -> "Code":
        member = str.__new__(cls, value)
        member._value_ = value
        member.status = status
        member.retryable = retryable
        return member

    # The code, its HTTP status, and whether the same request may succeed later.
    BAD_JSON = "bad_json", 400
    BAD_REQUEST = "bad_request", 400
    UNKNOWN_TYPE = "unknown_type", 400
    BINARY_FRAME = "binary_frame", 400
    BAD_NAME = "bad_name", 400
    BAD_KEY = "bad_key", 400
    BAD_SCHEMA = "bad_schema", 400
    SUMMARY_TOO_LONG = "summary_too_long", 400
    TOO_DEEP = "too_deep", 400
    UNAUTHORIZED = "unauthorized", 401
    FORBIDDEN = "forbidden", 403
    GRANT_DENIED = "grant_denied", 403
    BELOW_RISK_FLOOR = "below_risk_floor", 403
    NOT_FOUND = "not_found", 404
    UNKNOWN_ID = "unknown_id", 404
    UNKNOWN_ROUTE = "unknown_route", 404
    ID_CONFLICT = "id_conflict", 409
    WRONG_STATE = "wrong_state", 409
    SUPERSEDED = "superseded", 409
    SEQ_GAP = "seq_gap", 409
    RESUME_REQUIRED = "resume_required", 409, True
    REPLAY_MISMATCH = "replay_mismatch", 409
    WATCH_GAP = "watch_gap", 409, True
    VERSION_CONFLICT = "version_conflict", 412
    FRAME_TOO_LARGE = "frame_too_large", 413
    STREAM_TOO_LARGE = "stream_too_large", 413
    TOO_MANY_CHANNELS = "too_many_channels", 413
    TOO_MANY_TURNS = "too_many_turns", 413
    TOO_MANY_WATCHERS = "too_many_watchers", 413
    BLOCKED = "blocked", 422
    QUEUE_FULL = "queue_full", 429, True
    TOO_MANY_HANDOFFS = "too_many_handoffs", 429, True
    TOO_MANY_CONNECTIONS = "too_many_connections", 429, True
    RATE_LIMITED = "rate_limited", 429, True
    INTERNAL = "internal", 500
    RULE_TIMEOUT = "rule_timeout", 500
    UPSTREAM_UNREACHABLE = "upstream_unreachable", 502, True
    UPSTREAM_CUT_OFF = "upstream_cut_off", 502, True
    UPSTREAM_TIMEOUT = "upstream_timeout", 504, True
    BAD_ENCODING = "bad_encoding", 502
    CREDENTIAL_UNAVAILABLE = "credential_unavailable", 503, True
    OVERLOADED = "overloaded", 503, True
    DRAINING = "draining", 503, True
    STORE_UNAVAILABLE = "store_unavailable", 503, True


class Close(IntEnum):
    """WebSocket close codes. Below 4500, come back and resume; from 4500, do not."""

    RESTARTING = 1012
    TOO_SLOW = 4001
    MESSAGES_LOST = 4002
    REVOKED = 4501


class GatewayError(Exception):
    """The gateway turned a request down. `code` is stable; the message says what to do."""

    def __init__(self, code: str, message: str, retryable: bool | None = None) -> None:
        if retryable is None:
            retryable = any(code == each and each.retryable for each in Code)
        super().__init__(str(code), message, retryable)
        self.code = str(code)
        self.message = message
        self.retryable = retryable

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"
