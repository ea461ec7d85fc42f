"""Streams as servers write them, in shapes that no dialect knows."""

import json
import random
import uuid
from typing import NamedTuple

from tests.support.secrets import github_token, random_text

WORDS = ["Use", "the", "key", "雪", '"quoted"', "now.", "see\n", "it", "then", "a\\b", "🙂", "é"]


class Piece(NamedTuple):
    text: str
    stream: int
    count: int  # Of the messages before it.
    offset: int
    uuid: str

    @property
    def run(self):
        return str(uuid.UUID(int=random.Random(self.stream).getrandbits(128)))

    @property
    def time(self):
        return 1_700_000_000.125 + self.count / 50


def ask(it):
    return json.dumps({"run": it.run, "delta": {"text": it.text}, "n": it.count})


def patch(it):
    return {"op": "append", "path": f"/messages/{it.stream}/content", "value": it.text}


# Each makes one message of a piece.
SHAPES = {
    **{
        name: lambda it, name=name: {name: it.text, "lane": it.stream}
        for name in ("v", "data", "value", "token", "name", "key", "id", "textId", "type", "at")
    },
    "uuid": lambda it: {"id": it.uuid, "ts": it.time, "run": it.run, "token": it.text},
    "hex-id": lambda it: {"eid": "evt_" + it.uuid[-12:], "meta": {"c": it.stream}, "t": it.text},
    "offset": lambda it: {"doc": f"d{it.stream}", "pos": it.offset, "ins": it.text},
    "score": lambda it: {"i": it.stream, "tok": it.text, "n": len(it.text), "lp": -it.count / 7},
    "flag": lambda it: {"stderr": it.stream == 1, "last": it.stream == 2, "out": it.text},
    "kind": lambda it: {"type": ("answer", "thought", "code")[it.stream], "s": it.text},
    "tuple": lambda it: ["delta", it.stream, it.text],
    "asciicast": lambda it: [it.count / 10, "oie"[it.stream], it.text],
    "phoenix": lambda it: ["3", None, f"chat:{it.stream}", "token", {"body": it.text}],
    "nostr": lambda it: ["EVENT", f"sub{it.stream}", {"id": it.uuid[:8], "content": it.text}],
    "long-tuple": lambda it: [1, it.count, 0, None, "x", it.text, f"s{it.stream}"],
    "keyed": lambda it: {"outputs": {it.run: {"chunk": it.text}}},
    "pair": lambda it: {"name": f"out{it.stream}", "value": it.text},
    "patch": lambda it: [patch(it)],
    "ops": lambda it: {"ops": [patch(it), {"op": "replace", "path": "/n", "value": it.count}]},
    "twin-ops": lambda it: [{"op": "replace", "path": "/state", "value": "busy"}, patch(it)],
    "short-patch": lambda it: {"p": f"/parts/{it.stream}", "o": "append", "v": it.text},
    "gradio": lambda it: {"event_id": it.run, "output": {"data": [[["append", [0], it.text]]]}},
    "signalr": lambda it: {"type": 2, "invocationId": str(it.stream), "item": it.text},
    "arguments": lambda it: {"target": "Token", "arguments": [it.run, it.text]},
    "pusher": lambda it: {"event": "token", "channel": "chat", "data": ask(it)},
    "pusher-channel": lambda it: {"channel": f"c{it.stream}", "data": json.dumps([it.text])},
    "twice-encoded": lambda it: {"body": json.dumps({"message": ask(it)})},
    "rpc": lambda it: {"jsonrpc": "2.0", "method": "out", "params": [it.stream, it.text]},
    "rpc-result": lambda it: {"jsonrpc": "2.0", "id": it.stream, "result": {"t": it.text}},
    "deep-id": lambda it: {"a": {"b": [{"ctx": {"node": it.run}}]}, "z": [{"q": it.text}]},
    "error-null": lambda it: {"error": None, "k": it.stream, "result": {"chunk": it.text}},
}
# Each makes one message of several pieces of one text.
BATCHES = {
    "strings": lambda them: {"lane": them[0].stream, "tokens": [it.text for it in them]},
    "objects": lambda them: [{"lane": it.stream, "seq": it.count, "d": it.text} for it in them],
    "tuples": lambda them: {"batch": [[it.count, it.run, it.text] for it in them]},
    "patches": lambda them: {"o": "patch", "v": [patch(it) for it in them]},
    "top-strings": lambda them: [it.text for it in them],
    "bare-objects": lambda them: {"lane": them[0].stream, "d": [{"t": it.text} for it in them]},
    "sockjs": lambda them: [ask(it) for it in them],
}
_MARK = "\0"


def secret_text(rng):
    def text(length, *alphabet):
        return random_text(length, rng.random(), *alphabet)

    secrets = [
        github_token(rng.random()),
        f"AKIA{text(16, 'ABCDEFGHIJKLMNOPQRSTUVWXYZ234567')}",
        f"sk-ant-api03-{text(93)}AA",
        f"postgres://app:x{text(14)}@db/main",
        f'password = "{text(14)}"',
        f"Authorization: Bearer {text(32)}",
    ]
    parts = rng.sample(secrets, 2) + rng.sample(WORDS, 6)
    rng.shuffle(parts)
    return " ".join(parts)


def cut(text, rng):
    step, pieces = rng.choice([1, 3, 6, 12, 60]), []
    while text:
        size = rng.randint(1, step)
        pieces.append(text[:size])
        text = text[size:]
    return pieces


def _at_marks(marked, message):
    if isinstance(marked, dict | list):
        for step in marked if isinstance(marked, dict) else range(len(marked)):
            yield from _at_marks(marked[step], message[step])
    elif marked == _MARK:
        yield message
    elif isinstance(marked, str) and "u0000" in marked:
        yield from _at_marks(json.loads(marked), json.loads(message))


class Stream:
    """Texts with secrets, cut at random and interleaved, with heartbeats in between."""

    def __init__(self, shape, seed, streams=1, make_text=secret_text):
        rng = random.Random(f"{shape}{seed}")
        self.texts = [make_text(rng) for _ in range(streams)]
        self.messages, self._marked = [], []
        make = BATCHES.get(shape) or (lambda them: SHAPES[shape](*them))
        left, offsets = [cut(text, rng) for text in self.texts], [0] * streams
        count, is_ascii = 0, rng.random() < 0.5
        while any(left):
            stream, pieces = rng.choice([at for at, each in enumerate(left) if each]), []
            for _ in range(min(rng.randint(1, 4) if shape in BATCHES else 1, len(left[stream]))):
                text, unique = left[stream].pop(0), str(uuid.UUID(int=rng.getrandbits(128)))
                pieces.append(Piece(text, stream, count, offsets[stream], unique))
                count, offsets[stream] = count + 1, offsets[stream] + len(text)
            self.messages.append(json.dumps(make(pieces), ensure_ascii=is_ascii).encode())
            self._marked.append((stream, make([it._replace(text=_MARK) for it in pieces])))
            if rng.random() < 0.1:
                self.messages.append(b'{"ping": %d}' % count)
                self._marked.append((0, {}))

    def read(self, messages):
        """The texts that a client makes of as many messages as were sent."""
        texts = [""] * len(self.texts)
        for (stream, marked), data in zip(self._marked, messages, strict=True):
            texts[stream] += "".join(_at_marks(marked, json.loads(data)))
        return texts
