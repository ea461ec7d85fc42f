"""`handoff-gateway findings`: which credential was seen where, and whether to rotate it."""

import getpass
import sys
from typing import Any

import click
import msgspec

from handoff_gateway.cli import stdin, values
from handoff_gateway.cli.api import Api, route
from handoff_gateway.cli.exits import asynchronous
from handoff_gateway.cli.target import Target, as_agent_or_operator, json_option
from handoff_gateway.cli.terminal import local_time, note, write, write_json, write_table
from handoff_gateway.core.findings.records import Credential, FindingRecord

_MAX_PASTED = 65536
_COLUMNS = ("time", "rule", "fingerprint", "from", "to", "action", "exposed", "count", "where")
_Answer = dict[str, Any]


@click.command()
@click.option("--rule", metavar="NAME", help="Only this rule's findings.")
@click.option("--agent", metavar="NAME", help="Only what this agent, upstream or room sent or got.")
@click.option("--fingerprint", metavar="HEX", help="Only this credential.")
@click.option("--handoff", metavar="ID", help="Only in this handoff.")
@click.option("--exposed", is_flag=True, help="Only values that a reader had: rotate these.")
@click.option("--since", metavar="TIME", type=values.moment, help="Such as 2h or 2030-01-31T09:00.")
@click.option("--until", metavar="TIME", type=values.moment, help="Written like --since.")
@click.option("--limit", metavar="N", type=click.IntRange(1), default=100, help="[default: 100]")
@click.option("--match", is_flag=True, help="Only the credential on standard input.")
@click.option("--allow", metavar="HEX", help="Let this false finding's value pass from now on.")
@click.option("--note", "reason", metavar="TEXT", help="Why, with --allow.")
@click.option("--disallow", metavar="HEX", help="Undo --allow.")
@click.option("--allowed", is_flag=True, help="List what is allowed.")
@click.option("--signing-key", is_flag=True, help="Write the key with which alerts are signed.")
@json_option
@as_agent_or_operator
@asynchronous
async def findings(target: Target, as_json: bool, reason: str | None, **options: Any) -> None:
    """Show where credentials were seen, newest first. No value is ever stored or shown.

    This needs the operator's token, which is read from the data directory unless one is given.

    \b
        handoff-gateway findings --exposed --since 7d
        handoff-gateway findings --match < key.txt
        handoff-gateway findings --allow 3f9c1a7be02d4c58 --note "a test fixture"
    """
    modes = {
        name: value
        for name in ("match", "allow", "disallow", "allowed", "signing_key")
        if (value := options.pop(name)) not in (None, False)
    }
    if len(modes) > 1:
        raise click.UsageError("give one of --match, --allow, --disallow, --allowed, --signing-key")
    if reason is not None and "allow" not in modes:
        raise click.UsageError("--note goes with --allow")
    api = Api(target)
    options["exposed"] = "true" if options["exposed"] else None
    if "allow" in modes:
        path = route("findings", "allowed", modes["allow"].strip())
        allowance = await api.call("PUT", path, _Answer, {"note": reason or ""})
        if as_json:
            write_json(allowance)
        note(f"Allowed. Undo it with --disallow {allowance['fingerprint']}")
    elif "disallow" in modes:
        await api.call(
            "DELETE", route("findings", "allowed", modes["disallow"].strip()), type(None)
        )
        note("The value is hidden again.")
    elif "allowed" in modes:
        _write_allowed(await api.call("GET", route("findings", "allowed"), _Answer), as_json)
    elif "signing_key" in modes:
        write((await api.call("GET", route("findings", "signing-key"), _Answer))["key"] + "\n")
    elif "match" in modes:
        await _match(api, options, as_json)
    else:
        _write_records(await _newest(api, **options), as_json)


async def _newest(api: Api, limit: int, **filters: Any) -> list[FindingRecord]:
    return await api.newest(route("findings"), "findings", FindingRecord, limit, **filters)


async def _match(api: Api, options: dict[str, Any], as_json: bool) -> None:
    if options["fingerprint"]:
        raise click.UsageError("give --match or --fingerprint, not both")
    is_typed = sys.stdin is not None and sys.stdin.isatty()
    pasted = getpass.getpass("Credential: ") if is_typed else await stdin.read_all(_MAX_PASTED)
    if not pasted.strip():
        raise click.UsageError("--match reads a credential on standard input, and got nothing")
    answer = await api.call("POST", route("findings", "match"), _Answer, {"credential": pasted})
    credentials = msgspec.convert(answer["credentials"], list[Credential])
    records = [
        record
        for credential in credentials
        for record in await _newest(api, **{**options, "fingerprint": credential.fingerprint})
    ]
    records.sort(key=lambda record: record.time, reverse=True)
    _write_records(records[: options["limit"]], as_json)
    if readers := sorted({name for credential in credentials for name in credential.exposed_to}):
        note(f"Rotate it: it reached {', '.join(readers)}.")
    elif credentials:
        note("No record says that it reached a reader.")
    if answer.get("other_secret"):
        note(
            "Some findings were recorded under another secret, and could not be compared."
            " To search those, run a gateway with that HANDOFF_SECRET, or that `secret` file."
        )


def _write_records(records: list[FindingRecord], as_json: bool) -> None:
    if as_json:
        write_json(records)
    else:
        write_table(_COLUMNS, map(_row, records), empty="No findings.")


def _row(it: FindingRecord) -> tuple[object, ...]:
    where = " ".join(filter(None, (it.via, it.handoff, it.place, it.call)))
    what = local_time(it.time), it.rule, it.fingerprint or "(many)"
    return *what, it.sender, it.receiver, it.action, "YES" if it.exposed else "no", it.count, where


def _write_allowed(answer: _Answer, as_json: bool) -> None:
    if as_json:
        write_json(answer["allowed"])
    else:
        rows = [
            (local_time(it["time"]), it["fingerprint"], ", ".join(it["rules"]), it["note"])
            for it in answer["allowed"]
        ]
        write_table(("time", "fingerprint", "rules", "note"), rows, empty="Nothing is allowed.")
