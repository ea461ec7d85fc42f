import asyncio
import inspect
import signal
import sys
import threading
from contextlib import ExitStack

import pytest

import handoff_gateway
from handoff_gateway import sync
from tests.support.gateway import WAIT_S, eventually
from tests.support.secrets import GITHUB_MARKER, github_token


@pytest.fixture
async def blocking(gateway):
    """Connect a blocking agent. The gateway runs on the test's loop, so use it from a thread."""
    stack = ExitStack()

    async def connect(name, handler=None, **options):
        token = await gateway.token(name)
        agent = await asyncio.to_thread(sync.connect, gateway.url, token=token)
        if handler:
            serving = threading.Thread(target=agent.serve, args=[handler], kwargs=options)
            serving.start()
            stack.callback(serving.join)
        return stack.enter_context(agent)

    yield connect
    await asyncio.to_thread(stack.close)


def shout(task):
    task.reply(text.upper() for text in task.text())
    return {"from": task.sender}


def test_names_and_arguments_are_those_of_the_async_sdk():
    assert sync.__all__ == handoff_gateway.__all__
    pairs = [(sync.connect, handoff_gateway.connect)]
    for name in ("Agent", "Handoff", "Task", "Tool"):
        for method, original in inspect.getmembers(getattr(handoff_gateway, name), callable):
            if not method.startswith("_"):
                pairs.append((getattr(getattr(sync, name), method), original))
    for ours, theirs in pairs:
        ours, theirs = (inspect.signature(f).parameters.values() for f in (ours, theirs))
        assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs]


async def test_a_blocked_iterator_does_not_hold_up_the_reply(blocking):
    await blocking("writer", shout)
    agent, heard = await blocking("researcher"), threading.Event()

    def tokens():
        yield "one "
        assert heard.wait(WAIT_S)
        yield "two"

    def script():
        handoff = agent.hand_off("writer", "Shout", stream=tokens())
        reply = handoff.reply()
        first = next(reply)
        heard.set()
        return first, "".join(reply), handoff.result()

    assert await asyncio.to_thread(script) == ("ONE ", "TWO", {"from": "researcher"})


async def test_it_works_inside_a_running_loop_and_leaves_no_thread(gateway):
    token, before = await gateway.token("solo"), set(threading.enumerate())

    async def notebook_cell():
        with sync.connect(gateway.url, token=token) as agent:
            agent.hand_off("solo", "Read", stream=iter(["key ", github_token(), " end"]))
            task = next(agent.inbox())
            assert (task.summary, task.sender) == ("Read", "solo")
            text = "".join(task.text())
            task.complete()
        with pytest.raises(sync.Unreachable):
            agent.agents()
        return text

    async def threads_are_gone():
        new = set(threading.enumerate()) - before
        return not any(thread.name.startswith(("handoff-loop", "handoff-helper")) for thread in new)

    assert await asyncio.to_thread(asyncio.run, notebook_cell()) == f"key {GITHUB_MARKER} end"
    await eventually(threads_are_gone)


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (sync.Refused(sync.Refusal("scope", "not mine")), sync.Refused),
        (ValueError("broken"), sync.Failed),
        (SystemExit(), sync.Failed),
        (StopIteration(), sync.Failed),
    ],
)
async def test_a_handlers_exception_is_the_outcome(blocking, raised, expected):
    def handler(task):
        raise raised

    await blocking("writer", handler)
    agent = await blocking("researcher")
    with pytest.raises(expected):
        await asyncio.to_thread(agent.run_subtask, "writer", "Try")


async def test_an_iterator_that_raises_fails_the_handoff(blocking):
    def tokens():
        yield "one"
        raise OSError("the model went away")

    agent = await blocking("researcher")
    with pytest.raises(sync.Failed, match="the model went away"):
        await asyncio.to_thread(agent.run_subtask, "researcher", "Try", stream=tokens())


async def test_handlers_run_side_by_side_and_text_comes_to_the_calling_thread(blocking):
    together = threading.Barrier(3, timeout=WAIT_S)

    def handler(task):
        together.wait()
        task.reply(task.summary)

    await blocking("writer", handler, concurrency=3)
    agent = await blocking("researcher")

    def script():
        threads = set()
        results = agent.run_subtasks(
            [sync.Subtask("writer", name) for name in "abc"],
            on_text=lambda *_: threads.add(threading.get_ident()),
        )
        assert threads == {threading.get_ident()}
        return [each.text for each in results]

    assert await asyncio.to_thread(script) == ["a", "b", "c"]


async def test_what_a_handler_hands_off_through_its_agent_is_a_child(blocking):
    await blocking("worker", lambda task: task.parent)
    lead = await blocking("lead", lambda task: lead.as_tool("worker")("Name your parent"))
    outcome = await asyncio.to_thread((await blocking("user")).run_subtask, "lead", "Go")
    assert outcome.result == outcome.id


async def test_a_cancelled_handler_is_told_by_its_next_call_and_logs_no_error(blocking, caplog):
    reading, seen = threading.Event(), []

    def handler(task):
        task.accept()
        reading.set()
        try:
            return "".join(task.text())
        except sync.Cancelled:
            seen.append(task.summary)
            raise

    await blocking("writer", handler, concurrency=1)
    agent = await blocking("researcher")

    def script():
        handoff = agent.hand_off("writer", "First")
        assert reading.wait(WAIT_S)
        handoff.cancel()
        return agent.run_subtask("writer", "Second", stream="next").result

    assert (await asyncio.to_thread(script), seen) == ("next", ["First"])
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def test_data_comes_with_accept_which_serve_does_itself(blocking):
    await blocking("writer", lambda task: [task.data, len(task.history)])
    agent = await blocking("solo")

    def script():
        assert agent.run_subtask("writer", "Read", data=7, thread="t").result == [7, 0]
        agent.hand_off("solo", "Read", data=8)
        task = next(agent.inbox())
        with pytest.raises(AttributeError, match=r"after `task.accept\(\)`"):
            _ = task.data
        task.accept()
        return task.data, {"sender", "data", "reply"} <= set(dir(task))

    assert await asyncio.to_thread(script) == (8, True)


async def test_the_board(blocking):
    board = (await blocking("writer")).board

    def script():
        with board.watch("output/writer/") as changes:
            board.put("output/writer/a", {"n": 1})
            assert next(changes).key == "output/writer/a"
        assert [entry.key for entry in board.list()] == ["output/writer/a"]
        with pytest.raises(sync.GatewayError, match="version_conflict"):
            board.put("output/writer/a", 2, if_version=0)
        return board.get("output/writer/a").value

    assert await asyncio.to_thread(script) == {"n": 1}


async def test_bids(start_gateway):
    node = await start_gateway(routes={"any": {"by": "bids", "candidates": ["solo"]}})
    token = await node.token("solo")
    caller = await node.token("caller")

    def script():
        with (
            sync.connect(node.url, token=token) as bidder,
            sync.connect(node.url, token=caller) as agent,
        ):
            bidder.register(bid=lambda call: len(call.summary))
            return agent.hand_off("any", "Bid", data=1).info().attempts[0].target

    assert await asyncio.to_thread(script) == "solo"


async def test_an_async_handler_is_refused(blocking):
    async def handler(task):
        pass

    with pytest.raises(TypeError, match="plain functions"):
        (await blocking("writer")).serve(handler)


INTERRUPTED = """
import sys, time
from handoff_gateway.client import threads
from handoff_gateway.sync import connect

threads._UNWIND_S = 600  # So that waiting for a stuck thread is a hang, and not just slow.

def stuck(*_):
    print("stuck", flush=True)
    time.sleep(600)

try:
    with connect(sys.argv[1], name="solo") as agent:
        if sys.argv[2] == "serve":
            agent.hand_off("solo", "Wait", id="h1", data=1)
            agent.serve(stuck)
        agent.run_subtask("nobody", "Wait", id="h1", stream=iter(stuck, None))
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize(("call", "state"), [("serve", "offered"), ("subtask", "cancelled")])
async def test_ctrl_c_ends_a_script_whose_threads_are_stuck(start_gateway, call, state):
    node = await start_gateway(server={"open": True})
    pipe = asyncio.subprocess.PIPE
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    script = await asyncio.create_subprocess_exec(
        sys.executable, "-c", restore + INTERRUPTED, node.url, call, stdout=pipe, stderr=pipe
    )
    try:
        assert await asyncio.wait_for(script.stdout.readline(), WAIT_S) == b"stuck\n"
        script.send_signal(signal.SIGINT)
        assert await asyncio.wait_for(script.communicate(), WAIT_S) == (b"interrupted\n", b"")
    finally:
        if script.returncode is None:
            script.kill()
    assert (await node.core.operator.inspect("solo", "h1")).state == state
