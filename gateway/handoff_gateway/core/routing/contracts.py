"""Holding a handoff to its callee's contract. A breach is a refusal, like the callee's own."""

from typing import Any

from handoff_gateway.core.board.permissions import matches_any
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.routing.schemas import Schemas
from handoff_gateway.core.streams.writer import over_budget
from handoff_gateway.protocol.envelope import Contract, Refusal
from handoff_gateway.protocol.errors import Code, GatewayError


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
