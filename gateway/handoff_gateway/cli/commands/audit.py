"""`handoff-gateway audit`: who did what, and when."""

from typing import Any

import click

from handoff_gateway.cli import values
from handoff_gateway.cli.api import Api, route
from handoff_gateway.cli.exits import asynchronous
from handoff_gateway.cli.target import Target, as_agent_or_operator, json_option
from handoff_gateway.cli.terminal import local_time, write_json, write_table
from handoff_gateway.core.audit import AuditRecord


@click.command()
@click.option("--agent", metavar="NAME", help="Only what this agent did.")
@click.option("--handoff", metavar="ID", help="Only what concerns this handoff.")
@click.option("--key", metavar="KEY", help="Only reads and writes of this entry.")
@click.option("--since", metavar="TIME", type=values.moment, help="Such as 2h or 2030-01-31T09:00.")
@click.option("--until", metavar="TIME", type=values.moment, help="Written like --since.")
@click.option("--limit", metavar="N", type=click.IntRange(1), default=100, help="[default: 100]")
@json_option
@as_agent_or_operator
@asynchronous
async def audit(target: Target, limit: int, as_json: bool, **filters: Any) -> None:
    """Show the audit trail, newest first.

    This needs the operator's token, which is read from the data directory unless one is given.

    \b
        handoff-gateway audit --key output/researcher/h1
        handoff-gateway audit --agent writer --since 2h --json
    """
    records = await Api(target).newest(route("audit"), "records", AuditRecord, limit, **filters)
    if as_json:
        write_json(records)
    else:
        rows = [(local_time(r.time), r.agent, r.action, r.handoff, _about(r)) for r in records]
        write_table(("time", "agent", "action", "handoff", "about"), rows, empty="No records.")


def _about(record: AuditRecord) -> str:
    return " ".join(
        filter(None, (record.key, f"v{record.version}" if record.version else "", record.detail))
    )
