"""Edited conversations through the frame parser and two sessions: `python -m fuzz.fuzz_session`.

Nothing may raise, be logged as an error or be answered with `internal`, and no frame has the key.
"""

import itertools
import json
from functools import partial

from fuzz import harness
from fuzz.mutation import PLACEHOLDER, SECRET, Choices, with_key
from handoff_gateway.core.session import Session
from handoff_gateway.protocol.codec import encode

_FIELDS = [
    *("id", "ref", "attempt", "seq", "reply", "channel", "after", "checksum", "data", "mode", "to"),
    *("keys", "parent", "thread", "timeout_s", "on_risk", "secrets", "field", "version", "ttl_s"),
    *("if_version", "queue", "lease_s", "limit", "prefix", "params", "facts", "traceparent"),
]
_numbers = itertools.count()


def conversations(name):
    """Valid exchanges, as (speaker, frame). Every name in them is new to the gateway."""
    caller, callee, queue, key = f"a{name}", f"b{name}", f"q{name}", f"output/a{name}/note"

    def say(speaker, type, **fields):
        return speaker, {"type": type, "id": name, **fields}

    def opening(to=callee, **fields):
        return say(caller, "open", to=to, summary="Do it", params={"n": 1}, timeout_s=5, **fields)

    def streamed(on_risk):
        return [
            opening(on_risk=on_risk, secrets=["declared value"], thread="t"),
            say(caller, "chunk", seq=1, text="Use "),
            say(callee, "accept"),
            say(caller, "chunk", seq=2, text="so \ud83d", channel="why"),
            say(callee, "pause"),
            say(caller, "end", channel="why"),
            say(caller, "chunk", seq=3, text=f"{PLACEHOLDER} now"),
            say(callee, "resume", after=1),
            say(caller, "end", ref=1),
            say(callee, "chunk", reply=True, text="Done"),
            say(caller, "resume", reply=True, after=0, checksum=0),
            say(callee, "complete", result={"words": [1]}),
            say(caller, "inspect"),
        ]

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    contract = {"params_schema": schema, "result_schema": schema, "max_chars": 99, "callers": ["*"]}
    refusal = {"kind": "scope", "evidence": "no", "recovery": "ask", "disposition": "retryable"}
    return [
        *map(streamed, ("cutover", "redact", "review", "block")),
        [
            say(callee, "register", capabilities=["draft"], contract=contract),
            say(caller, "agents", capability="draft"),
            opening(mode="push", data={"password": PLACEHOLDER}),
            say(callee, "accept", attempt=1),
            say(callee, "complete", result={"n": 2}),
        ],
        [
            opening(queue, mode="pull", data=[1]),
            say(callee, "claim", queue=queue, lease_s=5),
            say(caller, "inspect"),
            say(callee, "renew"),
            say(callee, "refuse", refusal=refusal),
            say(callee, "propose", score=1),
            say(callee, "fail", message="no"),
            say(callee, "unclaim", queue=queue),
            say(caller, "decide", action="retry"),
            say(caller, "cancel"),
        ],
        [
            say(caller, "watch", prefix="output/"),
            say(caller, "put", key=key, value={"a": [{"b": 1}]}, if_version=0, ttl_s=5),
            opening(mode="pointer", data="x", keys=[key]),
            say(callee, "accept"),
            say(callee, "get", key=key, version=1, field=["a.0.b", "a"]),
            say(caller, "history", key=key),
            say(caller, "list", prefix=key, limit=2),
            say(caller, "delete", key=key),
            say(caller, "unwatch", prefix="output/"),
        ],
    ]


class _Outlet(list):
    def send(self, event):
        self.append(event)
        return True

    async def drained(self):
        pass


async def _fuzz_one(started, data):
    choices, outlet, name = Choices(data), _Outlet(), f"n{next(_numbers)}"
    sessions = {
        agent: Session(started.gateway, agent, outlet, claims=False)
        for agent in (f"a{name}", f"b{name}")
    }
    for speaker, frame in choices.edit_list(choices.pick(conversations(name))):
        while choices.one_in(5):
            frame = choices.edit_json(frame, _FIELDS)
        raw = json.dumps(frame).encode()
        while choices.one_in(12):
            raw = choices.edit_bytes(raw)
        session = sessions[choices.pick(list(sessions)) if choices.one_in(16) else speaker]
        session.receive(with_key(raw))
        if not choices.one_in(6):
            await session.lanes.idle()
    for session in sessions.values():
        await session.close()
    for event in outlet:
        assert getattr(event, "code", None) != "internal", event
        assert SECRET not in encode(event), event


target = partial(harness.gateway_target, _fuzz_one)

if __name__ == "__main__":
    harness.main(target)
