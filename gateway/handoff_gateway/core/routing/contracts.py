"""Holding a handoff to its callee's contract. A breach is a refusal, like the callee's own.

Agents supply the JSON Schemas, so none may fetch anything, or hold up the event loop.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jsonschema_rs
import msgspec

from handoff_gateway.core.background import Background
from handoff_gateway.core.board.permissions import matches_any
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.streams.writer import over_budget
from handoff_gateway.protocol.envelope import Contract, Refusal
from handoff_gateway.protocol.errors import Code, GatewayError

_MAX_MESSAGE = 300
_PATIENCE_S = 2.0

# Without these keywords, the work is at most the schema's size times the value's.
_MAY_BE_EXPONENTIAL = re.compile(rb'[rR]ef"|"unevaluated')
_INLINE_WORK = 10_000_000


@dataclass(eq=False)
class Schemas:
    """Checks schemas, and values against them, within a time limit."""

    _background: Background

    async def flaw(self, schema: dict[str, Any]) -> str | None:
        """Why a schema cannot be used, if it cannot."""
        return await self._check(msgspec.json.encode(schema), None)

    async def violation(self, schema: dict[str, Any] | None, value: Any) -> str | None:
        """Where and how a value breaks the schema, if it does."""
        if schema is None:
            return None
        return await self._check(msgspec.json.encode(schema), msgspec.json.encode(value))

    async def _check(self, schema: bytes, value: bytes | None) -> str | None:
        work = len(schema) * len(value or schema)
        if work <= _INLINE_WORK and not _MAY_BE_EXPONENTIAL.search(schema):
            return _check(schema, value)
        try:
            return await self._background.run_isolated(_PATIENCE_S, _check, schema, value)
        except TimeoutError:
            return f": checking it takes over {_PATIENCE_S:g} seconds"


def _check(schema: bytes, value: bytes | None) -> str | None:
    try:
        _validator(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return ": " + str(error).partition("\n")[0][:_MAX_MESSAGE]
    try:
        # Some schemas are slow whatever the value, which is best found out at once.
        _validator(schema).validate(msgspec.json.decode(value or b"{}"))
    except jsonschema_rs.ValidationError as error:
        path = "".join(f".{part}" for part in error.instance_path)
        return f"{path}: {error.message}"[:_MAX_MESSAGE] if value else None
    return None


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(
        msgspec.json.decode(schema),
        retriever=_refuse_to_fetch,
        pattern_options=jsonschema_rs.RegexOptions(),  # The engine that runs in linear time.
        mask="the value",
    )


def _refuse_to_fetch(uri: str) -> Any:
    raise ValueError("remote references are not fetched")


async def check_schemas(schemas: Schemas, contract: Contract) -> None:
    for name in ("params_schema", "result_schema"):
        schema = getattr(contract, name)
        if schema is not None and (flaw := await schemas.flaw(schema)):
            raise GatewayError(
                Code.BAD_SCHEMA,
                f"`{name}` must be a JSON Schema with no remote `$ref`, and no lookaround or "
                f"backreference in a pattern{flaw}",
            )


async def breach(
    schemas: Schemas, contract: Contract, handoff: Handoff, load: int
) -> Refusal | None:
    envelope = handoff.envelope
    if contract.callers is not None and not matches_any(handoff.sender, contract.callers):
        evidence = f"the callee takes no work from {handoff.sender}"
        return Refusal("policy", evidence, "ask an agent that it does take work from")
    if problem := await schemas.violation(contract.params_schema, envelope.params):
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


async def result_breach(schemas: Schemas, contract: Contract, result: Any) -> Refusal | None:
    if problem := await schemas.violation(contract.result_schema, result):
        return Refusal("schema", f"result{problem}", "the callee has to mend its result")
    return None
