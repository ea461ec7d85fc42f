"""Holding a handoff to its callee's contract. A breach is a refusal, like the callee's own."""

from functools import lru_cache
from typing import Any

import jsonschema_rs
import msgspec

from handoff_gateway.core.permissions import matches_any
from handoff_gateway.core.record import Handoff
from handoff_gateway.core.writer import over_budget
from handoff_gateway.protocol.envelope import Contract, Refusal
from handoff_gateway.protocol.errors import Code, GatewayError

_MAX_EVIDENCE = 300


def check_schemas(contract: Contract) -> None:
    for name in ("params_schema", "result_schema"):
        if (schema := getattr(contract, name)) is not None:
            try:
                _validator(msgspec.json.encode(schema))
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                raise GatewayError(
                    Code.BAD_SCHEMA,
                    f"`{name}` must be a JSON Schema with no remote `$ref`, and no lookaround or "
                    f"backreference in a pattern: {_first_line(error)}",
                ) from None


def breach(contract: Contract, handoff: Handoff, load: int) -> Refusal | None:
    envelope = handoff.envelope
    if contract.callers is not None and not matches_any(handoff.sender, contract.callers):
        evidence = f"the callee takes no work from {handoff.sender}"
        return Refusal("policy", evidence, "ask an agent that it does take work from")
    if problem := _violation(contract.params_schema, envelope.params):
        return Refusal("schema", f"params{problem}", "send params that match the callee's schema")
    if missing := [
        glob
        for glob in contract.required_keys
        if not any(matches_any(key, [glob]) for key in envelope.keys)
    ]:
        evidence = f"`keys` has nothing that matches {', '.join(missing)}"
        return Refusal("precondition", evidence, "write those entries and name them in `keys`")
    if contract.max_chars is not None and handoff.request.size > contract.max_chars:
        return over_budget(contract.max_chars)
    if contract.concurrency is not None and load >= contract.concurrency:
        evidence = f"the callee is at its limit of {contract.concurrency} handoffs at once"
        return Refusal("budget", evidence, "try again later", "retryable")
    return None


def result_breach(contract: Contract, result: Any) -> Refusal | None:
    if problem := _violation(contract.result_schema, result):
        return Refusal("schema", f"result{problem}", "the callee has to mend its result")
    return None


def _violation(schema: dict[str, Any] | None, value: Any) -> str | None:
    if schema is None:
        return None
    try:
        _validator(msgspec.json.encode(schema)).validate(value)
    except jsonschema_rs.ValidationError as error:
        path = "".join(f".{part}" for part in error.instance_path)
        return f"{path}: {error.message}"[:_MAX_EVIDENCE]
    return None


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    # Schemas come from agents: no fetching, and a pattern engine that runs in linear time.
    return jsonschema_rs.validator_for(
        msgspec.json.decode(schema),
        retriever=_refuse_to_fetch,
        pattern_options=jsonschema_rs.RegexOptions(),
        mask="the value",
    )


def _refuse_to_fetch(uri: str) -> Any:
    raise ValueError("remote references are not fetched")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:_MAX_EVIDENCE]
