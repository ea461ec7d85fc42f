"""What long, resent and dense text costs, against the checkout given as `--baseline`."""

import json
import random
import re
import string
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, product
from typing import Any
from urllib.parse import urlsplit

from handoff_bench import servers
from handoff_bench.harness import Harness
from handoff_bench.load import scanning
from handoff_bench.load.wire import Endpoint
from handoff_bench.processes import cpu_seconds
from handoff_bench.results import Column, Section, ratios

_SIZES_KB = (4, 40, 400)
_TURN = 4000  # Characters of one tool call and its result.
_RESENDS = 5
_MARKS = count()  # One for each run of a history.
_BASELINE = "baseline"
_BEFORE, _AFTER = "before a finding", "after a finding"
# Each is repeated, which puts a long value at every anchor. A random character stands for `?`.
_WORST = ("pw=", "pwd,", "keys=[", "key=[??")
_SPEED_UPS = {"transcript": 8, "escaped JSON": 8, "env file": 4, "log": 4} | dict.fromkeys(
    _WORST, 10
)


def _checkouts(harness: Harness, name: str) -> dict[str, str | None]:
    baseline = harness.settings.baseline
    return {name: None, **({_BASELINE: baseline} if baseline else {})}


def _random_text(chance: random.Random, length: int) -> str:
    return "".join(chance.choices(string.ascii_letters + string.digits, k=length))


def _messages(text: str) -> list[dict[str, Any]]:
    """The text as a coding agent's turns: a remark, a call and its result."""
    messages: list[dict[str, Any]] = []
    for at in range(0, len(text), _TURN):
        # Numbered, since a short corpus repeats, and equal strings are scanned once.
        remark, result = f"{at}. {text[at : at + 500]}", f"{at}. {text[at + 500 : at + _TURN]}"
        call = {"type": "tool_use", "id": f"t{at}", "name": "Read", "input": {"path": f"{at}.py"}}
        answer = {"type": "tool_result", "tool_use_id": f"t{at}", "content": result}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": remark}, call]})
        messages.append({"role": "user", "content": [answer]})
    return messages


class _Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def _model() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _requests(text: str, size: int, tools: list[Any], grows: bool, mark: int) -> Iterator[bytes]:
    """A history of `size` characters, and then the requests that resend it."""
    messages = _messages(text[:size])
    for at in range(size, size + (_RESENDS + 1) * _TURN, _TURN):
        sent = messages
        if grows:  # The new turn is new in each round too, and the cache's mark moves to it.
            turn = text[at : at + _TURN]
            messages += _messages(f"{mark} {turn[:500]}{mark} {turn[500:]}"[:_TURN])
            last = {**messages[-1]["content"][0], "cache_control": {"type": "ephemeral"}}
            sent = [*messages[:-1], {"role": "user", "content": [last]}]
        request = {"model": "m", "tools": tools, "messages": sent}
        yield json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode()


def _resend_ms(relay: Endpoint, requests: Callable[[int], Iterator[bytes]], _: int) -> float:
    connection = HTTPConnection(urlsplit(relay.url).netloc)

    def send(body: bytes) -> None:
        connection.request("POST", "/v1/messages", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        response.read()
        if response.status != 204:
            raise ConnectionError(f"the relay answered a history with {response.status}")

    first, *later = requests(next(_MARKS))
    try:
        send(first)
        before = cpu_seconds(relay.pids)
        for body in later:
            send(body)
        return 1000 * (cpu_seconds(relay.pids) - before) / len(later)
    finally:
        connection.close()


def history(harness: Harness) -> Section:
    harness.require_own_servers()
    key = f"\nGITHUB_TOKEN=ghp_{_random_text(random.Random(0), 36)}\n"
    section = Section(
        method="The relay's CPU time for a coding agent's history that it has carried before: "
        f"compact JSON, with a tool call in each {_TURN:,} characters and one key. With a local "
        "tool on offer the key becomes a handle, and otherwise a marker. A growing history has "
        "one new turn in each request, to which its `cache_control` moves.",
        columns={f"kb_{size}": Column(f"{size} KB", "ms") for size in _SIZES_KB},
    )
    stand_ins = {"marker": [], "handle": [{"name": "Read"}, {"name": "Edit"}]}
    with ExitStack() as stack:
        model = stack.enter_context(_model())
        relays = {
            name: stack.enter_context(servers.relay(harness.processes, model, checkout))
            for name, checkout in _checkouts(harness, "relay").items()
        }
        for grows, (stand_in, tools) in product((False, True), stand_ins.items()):
            case = f"{stand_in}, growing" if grows else stand_in
            for size in _SIZES_KB:
                length = harness.settings.scaled(size * 1000, least=1000)
                text = harness.corpus.text(length + (_RESENDS + 1) * _TURN)
                text = text[:600] + key + text[600:]
                requests = partial(_requests, text, length + len(key), tools, grows)
                costs = harness.interleave(
                    {name: partial(_resend_ms, relay, requests) for name, relay in relays.items()}
                )
                for name, samples in costs.items():
                    section.add_row(f"{name}, {case}", **{f"kb_{size}": samples})
            shares = ratios(costs["relay"], costs.get(_BASELINE, []))
            what = f"{'growing' if grows else 'resent'} {_SIZES_KB[-1]} KB with a {stand_in}"
            section.add_target(f"CPU for a {what} / baseline", shares, "at most", 0.05)
    return section


def _values(text: str) -> dict[str, tuple[Any, int]]:
    """Each kind of whole value, and its length. The slow kinds are shorter than the text."""
    fresh, size = partial(_random_text, random.Random(0)), len(text)
    env = "".join(
        f"DB_PASSWORD={fresh(16)}\nGITHUB_TOKEN=ghp_{fresh(36)}\nAPI_KEY={fresh(32)}\nPORT=8080\n"
        for _ in range(size // 1400 + 1)
    )
    log = "".join(
        f"10:00:00 INFO GET /v1/items?id={line} Authorization: Bearer {fresh(40)} status=200\n"
        for line in range(size // 1100 + 1)
    )
    hostile = {
        unit: re.sub(r"\?", lambda _: fresh(1).lower(), unit * (size // (50 * len(unit)) + 1))
        for unit in _WORST
    }
    messages = _messages(text)
    return {
        "transcript": (messages, size),
        "escaped JSON": (list(map(json.dumps, messages)), size),
        "env file": (env, len(env)),
        "log": (log, len(log)),
        **{unit: (repeated, len(repeated)) for unit, repeated in hostile.items()},
    }


def scanning_speed(harness: Harness) -> Section:
    chance, replies = random.Random(1), harness.corpus.clean[: harness.settings.scaled(100, 1)]
    values = {
        f"{kind} {size}": value
        for size in _SIZES_KB
        for kind, value in _values(
            harness.corpus.text(harness.settings.scaled(size * 1000, least=1000))
        ).items()
    }
    job = {
        "secret": _random_text(chance, 43),
        "values": {name: value for name, (value, _) in values.items()},
        "openings": {_BEFORE: "Hello.\nSo ", _AFTER: f"ghp_{_random_text(chance, 36)} is it.\nSo "},
        "replies": replies,
    }

    def run(checkout: str | None, _: int) -> Any:
        command = [sys.executable, "-P", scanning.__file__]
        command = servers.python_of(checkout, command) if checkout else command
        return json.loads(harness.processes.output("scanning", command, json.dumps(job).encode()))

    checkouts = _checkouts(harness, "scanner")
    runs = harness.interleave({name: partial(run, it) for name, it in checkouts.items()})
    section = Section(
        method="CPU time of `redact_json` on new text, and of `feed` on clean tokens. An env file "
        "and a log are a tenth of the size named, and the openings such as `pw=` are repeated "
        "to a fiftieth, with a random character for each `?`.",
        columns={f"kb_{size}": Column(f"{size} KB", "MB/s", "higher") for size in _SIZES_KB}
        | {"cpu_per_token": Column("CPU per token", "µs")},
    )

    def seconds(name: str, work: str) -> list[float]:
        return [each[work] for each in runs.get(name, [])]

    for kind, speed_up in _SPEED_UPS.items():
        for size in _SIZES_KB:
            work = f"{kind} {size}"
            for name in runs:
                speeds = [values[work][1] / 1e6 / each for each in seconds(name, work) if each]
                section.add_row(f"{name}, {kind}", **{f"kb_{size}": speeds})
        gains = ratios(seconds(_BASELINE, work), seconds("scanner", work))
        section.add_target(f"speed on {kind} / baseline", gains, "at least", speed_up)
    tokens = sum(map(len, replies))
    for name in runs:
        for work in (_BEFORE, _AFTER):
            costs = [1e6 * each / tokens for each in seconds(name, work)]
            section.add_row(f"{name}, a token {work}", cpu_per_token=costs)
    before, after = seconds("scanner", _BEFORE), seconds("scanner", _AFTER)
    section.add_target(f"a token {_AFTER} / before", ratios(after, before), "at most", 1.3)
    shares = ratios(before, seconds(_BASELINE, _BEFORE))
    section.add_target("a clean token / baseline", shares, "at most", 1)
    return section
