"""The generator's arithmetic, checked with delays of known size. Only lower bounds are asserted."""

import pickle
import socket
import threading
import time
from contextlib import contextmanager

from handoff_bench.latency import Latencies
from handoff_bench.load import wire
from handoff_bench.load.pacing import Load, arrival_times, pace
from handoff_bench.load.pairs import SocketPair
from handoff_bench.load.wire import Endpoint, WebSocket

LOAD = Load([[f"{number} " for number in range(40)]], rate=200, warm_up=0)


def through(relay):
    """An opener of one socket pair, whose bytes `relay(source, sink)` carries in a thread."""

    @contextmanager
    def opener(endpoint, count):
        (writer, source), (sink, reader) = socket.socketpair(), socket.socketpair()
        thread = threading.Thread(target=relay, args=(source, sink))
        thread.start()
        with source, sink, reader:
            with writer:
                yield [SocketPair(writer, reader, lambda _, text: text.encode(), bytes.decode)]
            thread.join()

    return opener


def copy(source, sink):
    while data := source.recv(4096):
        sink.sendall(data)


def test_a_stall_is_charged_to_every_token_that_it_delays():
    def stall_once(source, sink):
        sink.sendall(source.recv(1))
        time.sleep(0.3)
        copy(source, sink)

    run = pace(through(stall_once), Endpoint(""), LOAD)
    assert (run.latency.count, run.unmatched) == (40, 0)
    assert run.latency.at(100) >= 300_000
    assert run.latency.at(0) >= 100_000  # The last token was due 195 ms into the stall.


def test_a_generator_that_falls_behind_says_so_and_keeps_the_schedule():
    class SlowWriter:
        def __init__(self, sock):
            self._sock = sock

        def sendall(self, data):
            time.sleep(0.015)
            self._sock.sendall(data)

    @contextmanager
    def opener(endpoint, count):
        with through(copy)(endpoint, count) as (pair,):
            yield [pair._replace(writer=SlowWriter(pair.writer))]

    run = pace(opener, Endpoint(""), LOAD)
    assert run.generator_limited
    assert run.latency.at(100) >= 39 * 10_000


def test_a_held_token_arrives_with_its_last_character():
    texts = [(1.0, "the "), (2.0, "ke"), (2.5, ""), (3.0, "y is")]
    assert list(arrival_times(["the", " key", " is"], texts)) == [1.0, 3.0, 3.0]


def test_text_that_was_changed_or_lost_has_no_latency():
    assert list(arrival_times(["a", "b", "c"], [(1.0, "aXc")])) == [1.0, None, None]
    assert list(arrival_times(["a", "b"], [(1.0, "a")])) == [1.0, None]


def test_frames_of_every_length_are_parsed_however_they_arrive():
    messages = [{"type": "chunk", "text": "é" * size} for size in (1, 100, 40_000)]
    data = b"".join(map(wire.frame, messages))
    for step in (3, 1000, len(data)):
        reader = WebSocket(None)
        pieces = (data[at : at + step] for at in range(0, len(data), step))
        assert [message for piece in pieces for message in reader.parse(piece)] == messages


def test_histograms_survive_the_pipe_and_pool():
    quick, slow = Latencies([0.001] * 990), Latencies([0.002] * 10)
    pooled = Latencies.pooled(pickle.loads(pickle.dumps([quick, slow])))
    assert (pooled.count, pooled.at(50), pooled.at(99.9)) == (1000, 1000, 2000)
    assert pooled.curve()[-1] == (99.9, 2000)


def test_percentiles_are_exact_at_every_scale():
    latencies = Latencies([0, 0.000_002, 1.234_567, 7200])
    assert [latencies.at(each) for each in (0, 50, 75, 100)] == [1, 2, 1_234_567, 7_200_000_000]
    assert Latencies().at(50) == 0
