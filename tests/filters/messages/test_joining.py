"""Joining by position, on shapes that no table has."""

import json
import random
import uuid
from itertools import cycle, islice, takewhile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_filters.dialects.paths import get
from handoff_filters.messages import Guard, MediaType, Policy, SocketFilter, body_for
from handoff_filters.messages.joining import backlog, joiner, positions
from handoff_filters.messages.joining.ids import Ids
from handoff_filters.messages.joining.templates import Templates
from tests.filters.messages.conftest import REDACTOR
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text
from tests.support.stream_shapes import BATCHES, SHAPES, Stream, cut, secret_text

TOKEN = github_token()
NAMES = ["p", "data", "payload", "x1", "body", "out", "v", "chunk", "msg", "value", "k9", "token"]


class Shape:
    """A random message around a piece of text, with an id and fields that change every time."""

    def __init__(self, rng):
        self.rng, self.count = rng, 0
        self.place = [rng.choice([*NAMES, 0, 1]) for _ in range(rng.randint(1, 4))]
        self.id_name = rng.choice(["id", "streamId", "who", "index", "lane"])
        self.ids = rng.choice([[0, 1, 2], ["a", "b", "c"], [f"run-{rng.random()}" for _ in "abc"]])
        self.noise = rng.sample(["n", "seq", "eventId", "at", "when", "mine"], rng.randint(0, 3))
        self.counts = [0, 0, 0]

    def message(self, piece, stream=0):
        self.count += 1
        self.counts[stream] += 1
        noise = {
            "n": self.count,
            "seq": self.count,
            "eventId": str(uuid.UUID(int=self.rng.getrandbits(128))),
            "at": f"2026-01-01T10:00:{self.count // 7 % 60:02}Z",
            "when": 1_700_000_000 + self.count // 5,
            "mine": self.counts[stream],
        }
        fields = {self.id_name: self.ids[stream], "sort": "piece"}
        fields |= {name: noise[name] for name in self.noise}
        node = piece
        for step in reversed(self.place):
            node = {step: node} if isinstance(step, str) else [*[None] * step, node]
        return node | fields if isinstance(node, dict) else [*node, fields]


def through_socket(messages, **policy):
    socket, sent = SocketFilter(Guard(Policy(REDACTOR, **policy))), []
    for data in messages:
        frames = socket.feed(data)
        sent += [data] if frames is None else [frame.data for frame in frames]
    return sent + [frame.data for frame in socket.close()]


def through_body(media, head, tail):
    def run(messages, **policy):
        body, out = body_for(Guard(Policy(REDACTOR, **policy)), MediaType(media)), []
        for data in messages:
            body.feed(head + data + tail, out)
        body.close(out)
        return [line.removeprefix(head) for line in b"".join(out).split(tail)[:-1]]

    return run


CARRIERS = [
    through_socket,
    through_body("text/event-stream", b"id: 7\ndata: ", b"\n\n"),
    through_body("application/x-ndjson", b"", b"\n"),
    through_body("text/plain", b"", b"\r\n"),
]


def encoded(messages):
    return [json.dumps(message).encode() for message in messages]


def joined(messages, **policy):
    return [json.loads(data) for data in through_socket(encoded(messages), **policy)]


def check(seed, streams, is_cumulative=False):
    rng = random.Random(seed)
    shape, texts = Shape(rng), [secret_text(rng) for _ in range(streams)]
    pieces = [cut(text, rng) for text in texts]
    order = [stream for stream, each in enumerate(pieces) for _ in each]
    rng.shuffle(order)
    messages, owners, so_far = [], [], [""] * streams
    for stream in order:
        so_far[stream] = so_far[stream] * is_cumulative + pieces[stream].pop(0)
        messages.append(shape.message(so_far[stream], stream))
        owners.append(stream)
        if rng.random() < 0.1:
            messages.append({"heartbeat": "alive", "n": len(messages)})
            owners.append(None)
    received = encoded(messages)
    sent = rng.choice(CARRIERS)(received, join_ms=60_000)
    assert len(sent) == len(received)
    out = [[] for _ in texts]
    for owner, message, before, after in zip(owners, messages, received, sent, strict=True):
        piece = get(json.loads(after), shape.place)
        if owner is None or piece == get(message, shape.place):
            assert after == before
        if owner is not None:
            out[owner].append(piece)
    for text, each in zip(texts, out, strict=True):
        expected = REDACTOR.redact(text)
        if is_cumulative:
            assert all(expected.startswith(snapshot) for snapshot in each)
        assert (each[-1] if is_cumulative else "".join(each)) == expected


SEEDS = given(st.integers(0, 2**32))


@settings(derandomize=True, deadline=None, max_examples=150)
@SEEDS
def test_any_shape_at_any_split_gives_the_redacted_text(seed):
    check(seed, 1)


@settings(derandomize=True, deadline=None, max_examples=60)
@SEEDS
def test_interleaved_texts_are_told_apart(seed):
    check(seed, 2 + seed % 2)


@settings(derandomize=True, deadline=None, max_examples=30)
@SEEDS
def test_a_cumulative_text_counts_by_its_new_part(seed):
    check(seed, 1, is_cumulative=True)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.sampled_from(["offset", "uuid", "tuple", "kind"]), st.integers(0, 99), st.integers(1, 2))
def test_the_shortcuts_change_neither_what_is_sent_nor_when(shape, seed, streams):
    def text(rng):
        return f"{secret_text(rng)} {'and so on ' * rng.choice([0, 60])}{secret_text(rng)}"

    def run():
        socket, rng, sent = SocketFilter(Guard(Policy(REDACTOR))), random.Random(seed), []
        for data in Stream(shape, seed, streams, text).messages:
            frames = socket.feed(data)
            sent.append([(data, None)] if frames is None else frames)
            sent += socket.expire(everything=rng.random() < 0.1)
        return sent + socket.close(), socket.guard.observer.findings

    with pytest.MonkeyPatch.context() as patch:
        Clock(patch)
        quick = run()
        patch.setattr(Templates, "match", lambda *_: None)
        patch.setattr(Ids, "is_new", lambda *_: False)
        patch.setattr("handoff_filters.messages.joining.texts._IDLE_TAIL", 2**20)
        assert quick == run()


@pytest.mark.parametrize("shape", [*SHAPES, *BATCHES])
def test_shapes_as_servers_write_them(shape):
    for streams in (1,) if shape == "top-strings" else (1, 2):  # That one has no id.
        stream = Stream(shape, 1, streams)
        sent = CARRIERS[streams](stream.messages, join_ms=60_000)
        assert stream.read(sent) == [REDACTOR.redact(text) for text in stream.texts]
    clean = Stream(shape, 1, 2, lambda _: 'The "key" is sk-, as {"a": [1]} says: 雪 🙂 token.')
    assert through_socket(clean.messages) == clean.messages


@pytest.mark.parametrize(("shape", "seed", "streams"), [("v", 0, 2), ("rpc", 0, 3), ("flag", 0, 3)])
def test_a_key_that_starts_before_the_ids_are_known_is_hidden_exactly(shape, seed, streams):
    stream = Stream(shape, seed, streams)
    sent = through_socket(stream.messages, join_ms=60_000)
    assert stream.read(sent) == [REDACTOR.redact(text) for text in stream.texts]


def test_a_key_in_nested_json_is_counted_once_and_the_rest_keeps_its_spelling(socket):
    message = {"data": f'{{ "t" : "{TOKEN}",  "n": 1.50 }}'}
    sent = [*socket.feed(*encoded([message])), *socket.close()]
    assert [it.data for it in sent] == encoded(
        [{"data": message["data"].replace(TOKEN, GITHUB_MARKER)}]
    )
    assert socket.guard.observer.findings == {"github-token": 1}


@pytest.mark.parametrize("step", [1, 5, 13])
def test_text_under_a_cursors_name_is_joined_and_a_cursor_still_passes(step):
    sent = joined({"next_token": TOKEN[at : at + step]} for at in range(0, 40, step))
    assert "".join(it["next_token"] for it in sent) == GITHUB_MARKER
    pages = [{"next_token": it} for it in ("2", random_text(40, 1), random_text(40, 2))]
    assert joined(pages) == pages


def test_a_dialects_short_id_is_not_taken_for_text():
    delta = {"type": "response.output_text.delta", "item_id": "m0", "delta": "a word"}
    sent = joined([delta], guarded=(random_text(24),))
    assert [(it["item_id"], it["delta"]) for it in sent] == [("m0", "a "), ("m0", "word")]


def test_a_key_that_ends_a_line_does_not_wait(socket):
    assert texts(socket.feed(*encoded([{"p": f"{TOKEN}\n"}]))) == [f"{GITHUB_MARKER}\n"]


def test_a_surrogate_pair_may_be_split_around_a_key():
    sent = joined({"p": it} for it in ["\ud83d", f"\ude42 {TOKEN[:9]}", f"{TOKEN[9:]} \ud83d"])
    assert [it["p"] for it in sent] == ["\ud83d", f"\ude42 {GITHUB_MARKER}", " \ud83d"]


def test_the_marker_goes_where_the_value_starts():
    pieces = [f"use {TOKEN[:6]}", TOKEN[6:30], f"{TOKEN[30:]} now"]
    sent = joined({"p": piece} for piece in pieces)
    assert sent == [{"p": f"use {GITHUB_MARKER}"}, {"p": ""}, {"p": " now"}]


def test_a_heartbeat_at_the_same_position_does_not_split_a_text():
    messages = [{"type": "text", "p": TOKEN[at : at + 5]} for at in range(0, 40, 5)]
    for at in (5, 2):
        messages.insert(at, {"type": "ping", "p": "still here"})
    pieces = [message["p"] for message in joined(messages)]
    assert pieces == [GITHUB_MARKER, "", "still here", "", "", "", "still here", "", "", ""]


def test_numbers_that_recur_by_chance_are_not_taken_for_ids():
    rng = random.Random(1)
    messages = [{"id": rng.randrange(900, 905), "w": rng.randrange(3), "p": it} for it in TOKEN]
    assert "".join(message["p"] for message in joined(messages)) == GITHUB_MARKER


def test_pieces_that_share_a_message_are_joined():
    batches = [[TOKEN[:5], TOKEN[5:9]], [TOKEN[9:14]], [TOKEN[14:20], TOKEN[20:30], TOKEN[30:]]]
    sent = joined({"events": [{"p": piece} for piece in batch]} for batch in batches)
    assert "".join(event["p"] for each in sent for event in each["events"]) == GITHUB_MARKER


@pytest.mark.parametrize("lead", ["", "use ", "Here it is "])
@pytest.mark.parametrize("step", [1, 2, 3, 5, 9])
@pytest.mark.parametrize("sizes", [(2,), (3,), (1, 2, 3), (3, 1), (1, 1, 1, 4)])
def test_arrays_of_bare_pieces_are_joined_though_each_could_be_an_event(lead, step, sizes):
    text = f"{lead}{TOKEN} and so on"
    pieces = (text[at : at + step] for at in range(0, len(text), step))
    sent = joined(takewhile(bool, (list(islice(pieces, size)) for size in cycle(sizes))))
    before, marker, after = "".join(map("".join, sent)).partition(GITHUB_MARKER)
    assert (before, marker) == (lead, GITHUB_MARKER)
    # Read as tuples, the arrays may show a later piece to be more of the key.
    rest = iter(" and so on")
    assert after and all(character in rest for character in after)


@pytest.mark.parametrize("head", ["token", "o", "s1", "delta s1", "{}", "event-{}"])
@pytest.mark.parametrize("step", [1, 7, 30])
def test_an_events_name_is_not_taken_for_a_piece(head, step):
    messages = [[*head.format(at).split(), TOKEN[at : at + step]] for at in range(0, 40, step)]
    sent = joined(messages)
    assert [it[:-1] for it in sent] == [it[:-1] for it in messages]
    assert "".join(message[-1] for message in sent) == GITHUB_MARKER


def test_a_key_goes_on_under_the_next_events_name():
    sent = joined([["start", TOKEN[:20]], ["delta", TOKEN[20:30]], ["delta", f"{TOKEN[30:]} ok"]])
    assert sent == [["start", GITHUB_MARKER], ["delta", ""], ["delta", " ok"]]


@pytest.mark.parametrize(
    ("head", "earlier"), [(b"", 2), (b"", 3), (b"", 20), (b"42", 0), (b"42", 20)]
)
@pytest.mark.parametrize("other", [["joined", "ann", "lobby", "guest"], ["Saved!", "draft"]])
def test_events_are_still_joined_after_an_array_that_could_be_a_batch(head, earlier, other):
    before = [*(["token", f"word{at} "] for at in range(earlier)), *[other] * 3]
    events = [["token", TOKEN[at : at + 3]] for at in range(0, len(TOKEN), 3)]
    sent = through_socket([head + json.dumps(it).encode() for it in before + events])
    sent = [json.loads(it.removeprefix(head)) for it in sent]
    assert sent[: len(before)] == before
    names, pieces = zip(*sent[len(before) :], strict=True)
    assert (set(names), "".join(pieces)) == ({"token"}, GITHUB_MARKER)


def test_batches_are_still_joined_after_events():
    batches = [["Here", " it", " is", " "], *([*TOKEN[at : at + 2]] for at in range(0, 40, 2))]
    sent = joined([["ping"]] * 10 + batches)
    assert "".join(map("".join, sent[10:])) == f"Here it is {GITHUB_MARKER}"


@pytest.mark.parametrize("event", [["token", " Hello"], ["key", "-1"], ["secret", "_id"]])
def test_a_socket_io_event_does_not_wait_for_what_its_name_might_begin(event):
    socket = SocketFilter(Guard(Policy(REDACTOR)))
    assert socket.feed(b"42" + json.dumps(event).encode()) is None


def test_the_event_after_a_key_keeps_its_name():
    assert joined([["output", TOKEN], ["done", ""]]) == [["output", GITHUB_MARKER], ["done", ""]]


@pytest.mark.parametrize("earlier", ["done", github_token(1)])
def test_a_key_is_found_whatever_the_last_message_ended_in(earlier):
    assert joined([{"p": earlier}, {"p": TOKEN}])[1] == {"p": GITHUB_MARKER}


@pytest.mark.parametrize("key", [TOKEN, f"AKIA{random_text(16, alphabet='ABCDEFGH234567')}"])
def test_a_split_key_is_found_after_a_message_that_ended_in_a_word(key):
    sent = joined({"p": piece} for piece in ["done", key[:7], key[7:]])
    assert [message["p"] for message in sent] == ["done", REDACTOR.redact(key), ""]


def test_a_whole_secret_in_a_list_leaves_its_neighbour_alone():
    assert joined([{"env": [TOKEN, "next"]}]) == [{"env": [GITHUB_MARKER, "next"]}]


def test_a_string_is_still_scanned_under_its_name_and_a_key_is_too():
    value = random_text(14)
    sent = joined([{"password": f"w{n}"} for n in range(5)] + [{"password": value, TOKEN: "a"}])
    assert sent[-1] == {"password": "[REDACTED:password]", GITHUB_MARKER: "a"}


@pytest.mark.parametrize(
    "last",
    [
        b'{"p": "%b", "p": "e", "n": 9}' % TOKEN.encode(),
        b'{"p": "e", "n": "%b"}' % TOKEN.encode(),
        b'{"p": "e", "n": 9, "x": "%b"}' % TOKEN.encode(),
    ],
)
def test_the_fast_path_lets_nothing_by(last):
    sent = through_socket([*encoded({"p": it, "n": n} for n, it in enumerate("a bcd")), last])
    assert not leaks(TOKEN[4:], sent[-1].decode())


class Clock:
    def __init__(self, monkeypatch):
        self.now = 0.0
        for module in (backlog, joiner):
            monkeypatch.setattr(module, "monotonic", lambda: self.now)


@pytest.fixture
def socket():
    return SocketFilter(Guard(Policy(REDACTOR)))


def texts(frames):
    return [json.loads(frame.data)["p"] for frame in frames]


@pytest.mark.parametrize(
    ("size", "first", "rest"),
    [(20, GITHUB_MARKER, " ok"), (6, TOKEN[:6], "[REDACTED:github-token] ok")],
)
def test_when_the_wait_runs_out_the_rest_is_still_hidden(socket, monkeypatch, size, first, rest):
    clock = Clock(monkeypatch)
    assert socket.feed(*encoded([{"p": TOKEN[:size]}])) == []
    assert socket.wait_s == 0.25
    clock.now = 0.2
    assert socket.expire() == []
    clock.now = 0.25
    assert texts(socket.expire()) == [first]
    assert socket.wait_s is None
    assert texts(socket.feed(*encoded([{"p": f"{TOKEN[size:]} ok"}]))) == [rest]
    assert socket.guard.observer.findings == {"github-token": 1}


@pytest.mark.parametrize("key", [TOKEN, f"sk-ant-api03-{random_text(93)}AA"])
def test_the_rest_is_hidden_however_often_the_wait_runs_out(socket, key):
    sent = []
    for piece in [key[:24], *key[24:], " ok"]:
        frames = socket.feed(*encoded([{"p": piece}]))
        sent += [piece] if frames is None else texts([*frames, *socket.expire(everything=True)])
    assert "".join(sent) == REDACTOR.redact(f"{key} ok")


@pytest.mark.parametrize(
    "message",
    [
        {"text": "Open http://localhost:8080"},
        {"text": "It is at https://example.com:8443."},
        {"type": "token", "id": "sk-1", "request_id": "ghp_x"},
        {"jsonrpc": "2.0", "id": 1, "result": {"text": "the password is required"}},
    ],
)
def test_an_ordinary_message_does_not_wait(socket, message):
    (data,) = encoded([message])
    for _ in range(3):
        assert socket.feed(data) in (None, [(data, None)])


def test_an_answer_is_not_taken_for_the_rest_of_the_last_one(socket):
    socket.feed(*encoded([{"p": TOKEN}]))
    socket.expire(everything=True)
    for answer in ("hello", "the password is required"):
        socket.events.take_turn()
        (data,) = encoded([{"p": answer}])
        assert socket.feed(data) in (None, [(data, None)])


def test_an_answer_with_a_list_does_not_wait(socket):
    for answer in ("hello", "the password is required", "what is a bearer"):
        socket.events.take_turn()
        (data,) = encoded([{"tags": ["a", answer], "rows": [{"p": "b"}, {"p": answer}]}])
        assert socket.feed(data) in (None, [(data, None)])


@pytest.mark.parametrize("field", ["result", "params"])
def test_json_rpc_calls_with_other_ids_keep_their_first_words(field):
    calls = enumerate([TOKEN, "more text"])
    sent = joined({"jsonrpc": "2.0", "id": n, field: {"text": text}} for n, text in calls)
    assert [message[field]["text"] for message in sent] == [GITHUB_MARKER, "more text"]


def test_a_secret_that_spans_the_discovery_of_the_ids_has_one_marker():
    check(13, 2)


def test_with_no_wait_each_message_is_scanned_by_itself():
    messages = [{"p": TOKEN[at : at + 5]} for at in range(0, 40, 5)]
    assert joined(messages, join_ms=0) == messages


def test_a_vault_value_is_hidden_at_any_split():
    key = random_text(24)
    sent = joined(({"p": piece} for piece in f"a {key} b"), guarded=(key,))
    assert "".join(message["p"] for message in sent) == "a [REDACTED:vault] b"


def test_a_block_sends_what_came_before_and_nothing_after(scan):
    lines = encoded({"p": piece} for piece in ["a ", TOKEN[:9], TOKEN[9:], " b"])
    out = scan.chunks([b"\n".join(lines) + b"\n"], "application/x-ndjson", on_risk="block")
    first, error = map(json.loads, out.splitlines())
    assert (first, error["code"]) == ({"p": "a "}, "blocked")


def test_the_backlog_is_bounded_in_messages_and_bytes(socket):
    socket.feed(*encoded([{"p": TOKEN[:20]}]))
    for _ in range(backlog.MAX_WAITING):
        socket.feed(b"{}")
    assert not socket.waiting
    small = SocketFilter(Guard(Policy(REDACTOR, max_event_bytes=100)))
    small.feed(*encoded([{"p": TOKEN[:20]}]))
    assert texts(small.feed(*encoded([{"p": "", "q": " " * 80}]))) == [GITHUB_MARKER, ""]


def test_positions_and_texts_are_bounded(socket):
    for n in range(2 * positions.MAX_TEXTS):
        socket.feed(*encoded([{f"field{n}": "a", "id": f"s{n // 2}", "p": "b "}]))
    state = socket.events._joiner
    assert len(state._locator.channels) <= positions.MAX_TEXTS
    assert len(state._positions._positions) <= positions.MAX_POSITIONS
