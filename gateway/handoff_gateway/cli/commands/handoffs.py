"""`handoff-gateway handoffs`: look at handoffs, and settle those that wait for a person."""

import time
from collections.abc import Iterator
from contextlib import aclosing
from typing import Any

import click

from handoff_gateway.cli import activity
from handoff_gateway.cli.api import Api, route
from handoff_gateway.cli.exits import asynchronous
from handoff_gateway.cli.streams import cutover_note
from handoff_gateway.cli.target import Target, as_agent_or_operator, json_option
from handoff_gateway.cli.terminal import (
    TextOutput,
    inert_line,
    local_time,
    note,
    to_json,
    write,
    write_json,
    write_row,
    write_table,
)
from handoff_gateway.client.errors import Refused, error_of
from handoff_gateway.protocol import events
from handoff_gateway.protocol.envelope import State

_id_argument = click.argument("handoff_id", metavar="ID")
_WATCH_WIDTHS = 8, 32, len("dead_letter")  # An id that the SDK made has 32 characters.


@click.group()
def handoffs() -> None:
    """Follow handoffs, and settle those that wait for you.

    Without a token or a name, these act as the operator. An agent sees only its own handoffs.

    \b
        handoff-gateway handoffs list --waiting
        handoff-gateway handoffs release h1
    """


@handoffs.command("list")
@click.option(
    "--state",
    type=click.Choice([state.value for state in State]),
    metavar="STATE",
    help=f"Only those that are {', '.join(State)}.",
)
@click.option("--agent", metavar="NAME", help="Only those from or to this agent.")
@click.option("--waiting", is_flag=True, help="Only reviews, escalations and dead letters.")
@click.option("--limit", metavar="N", type=click.IntRange(1), default=50, help="[default: 50]")
@json_option
@as_agent_or_operator
@asynchronous
async def list_(target: Target, limit: int, as_json: bool, **filters: Any) -> None:
    """List handoffs, newest first."""
    api = Api(target)
    found = await api.newest(route("handoffs"), "handoffs", events.HandoffInfo, limit, **filters)
    if as_json:
        write_json(found)
        return
    rows = [
        (h.id, h.waiting_for or h.state, _age(h), h.sender, h.envelope.to, h.envelope.summary)
        for h in found
    ]
    write_table(("id", "state", "age", "from", "to", "summary"), rows, empty="No handoffs.")


@handoffs.command()
@_id_argument
@json_option
@as_agent_or_operator
@asynchronous
async def show(target: Target, handoff_id: str, as_json: bool) -> None:
    """Show a handoff, and why each attempt ended."""
    info = await Api(target).call("GET", route("handoffs", handoff_id), events.HandoffInfo)
    if as_json:
        write_json(info)
        return
    for label, value in _facts(info):
        if value not in (None, "", [], {}):
            write(f"{label:<12}{inert_line(value if isinstance(value, str) else to_json(value))}\n")


@handoffs.command()
@click.argument("handoff_id", metavar="[ID]", required=False)
@click.option(
    "--stream",
    type=click.Choice(["request", "reply", "both"]),
    help="Which text to show.  [default: both, or for an agent the one that it reads]",
)
@json_option
@as_agent_or_operator
@asynchronous
async def watch(target: Target, handoff_id: str | None, stream: str | None, as_json: bool) -> None:
    """Follow all handoffs, or the text of one.

    Without ID, print a line for each handoff that opens or changes state, until Ctrl-C. With ID,
    print its text from the start, live, and exit as `send` would for it.
    """
    if handoff_id is not None:
        await _watch_one(Api(target), handoff_id, stream, as_json)
    elif stream:
        raise click.UsageError("--stream needs a handoff's ID")
    else:
        await _watch_all(Api(target), as_json)


async def _watch_all(api: Api, as_json: bool) -> None:
    async with aclosing(activity.changes(api)) as changes:
        async for info in changes:
            if as_json:
                write_json(info)
            else:
                about = f"{info.sender} -> {info.envelope.to}: {info.envelope.summary}"
                row = time.strftime("%H:%M:%S"), info.id, info.waiting_for or info.state, about
                write_row(row, _WATCH_WIDTHS, last=40)


async def _watch_one(api: Api, handoff_id: str, stream: str | None, as_json: bool) -> None:
    transcript = _Transcript(api)
    async with aclosing(api.follow(route("handoffs", handoff_id, "events"), stream=stream)) as feed:
        async for event in feed:
            if as_json:
                write_json(event)
            else:
                await transcript.show(event)
            if isinstance(event, events.Outcome):
                if error := error_of(event):
                    raise error
                return


def _add_action(action: str, help: str, *, takes_destination: bool = False) -> None:
    @json_option
    @as_agent_or_operator
    @asynchronous
    async def act(target: Target, handoff_id: str, as_json: bool, **body: str) -> None:
        api = Api(target)
        answer = await api.call("POST", route("handoffs", handoff_id, action), dict[str, Any], body)
        if action == "cancel":
            info = await api.call("GET", route("handoffs", handoff_id), events.HandoffInfo)
            answer = {"type": "decided", "id": info.id, "state": info.state}
        if as_json:
            write_json(answer)
        else:
            note(f"{answer['id']} is now {answer['state']}")

    command = click.argument("to")(act) if takes_destination else act
    handoffs.command(action, help=help)(_id_argument(command))


_add_action("release", "Let text that is in review through, redacted.")
_add_action("deny", "Fail a review, an escalation or a dead letter.")
_add_action("retry", "Offer an escalation or a dead letter again.")
_add_action("reroute", "Offer an escalation or a dead letter to TO.", takes_destination=True)
_add_action("cancel", "Cancel a handoff and its sub-tasks.")


class _Transcript:
    """Both streams of a handoff on one screen, with a note wherever the speaker changes."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._output = TextOutput()
        self._speaker: str | None = None
        self._cut: set[bool] = set()

    async def show(self, event: events.Event) -> None:
        match event:
            case events.Chunk():
                self._write(event.text, event.reply, event.channel)
            case events.Cutover():
                self._cut.add(event.reply)
                self._output.note(cutover_note(event.rules, event.pointer))
            case events.End(pointer=str(pointer)) if event.reply in self._cut:
                path = route("board", *pointer.split("/"))
                entry = await self._api.call("GET", path, events.Entry, version=event.version)
                self._write(entry.value["rest"], event.reply, "")
                for channel, texts in entry.value["channels"].items():
                    self._write(texts["rest"], event.reply, channel)
            case events.Escalated():
                self._output.note(f"[waits for an operator: {event.reason}]")
            case events.Outcome():
                result = "" if event.result is None else f": {to_json(event.result)}"
                self._output.note(f"[{event.state}{result}]")

    def _write(self, text: str, reply: bool, channel: str) -> None:
        speaker = ("reply" if reply else "request") + (f": {channel}" if channel else "")
        if text and speaker != self._speaker:
            self._speaker = speaker
            self._output.end_line(in_pipes=True)
            note(f"[{speaker}]")
        self._output.write(text)


def _age(info: events.HandoffInfo) -> str:
    seconds = max(0, int(time.time() - info.created_at))
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next(
        (f"{seconds // size}{unit}" for unit, size in units if seconds >= size), f"{seconds}s"
    )


def _facts(info: events.HandoffInfo) -> Iterator[tuple[str, Any]]:
    envelope = info.envelope
    yield from {"id": info.id, "state": info.state, "waits for": info.waiting_for}.items()
    yield "from", info.sender
    for name in envelope.__struct_fields__:
        if name not in ("id", "timeout_s"):
            yield name, getattr(envelope, name)
    yield "opened", local_time(info.created_at)
    yield ("ended" if info.ended_at else "deadline"), local_time(info.ended_at or info.deadline)
    for label, stream in (("request", info.request), ("reply", info.reply)):
        if stream:
            seal = f"sealed as version {stream.version}" if stream.sealed else "not sealed"
            cut = f", cut over at {', '.join(stream.cut_by)}" if stream.cut_by else ""
            yield label, f"{stream.pointer} ({seal}{cut})"
    for attempt in info.attempts:
        why = str(Refused(attempt.refusal)) if attempt.refusal else attempt.ending or "under way"
        detail = f": {attempt.message}" if attempt.message and not attempt.refusal else ""
        who, when = attempt.agent or attempt.target, local_time(attempt.started_at)
        yield f"attempt {attempt.number}", f"{when}  {who}  {why}{detail}"
    yield "sub-tasks", " ".join(info.children)
    yield "result", info.result
    yield "refusal", info.refusal and str(Refused(info.refusal))
    yield "error", info.error and f"{info.error.code}: {info.error.message}"
