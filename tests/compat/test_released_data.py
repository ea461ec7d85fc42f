"""Today's gateway opens, whole, the stores and files that the release wrote."""

import json
import shutil
import time
from contextlib import ExitStack
from urllib.error import HTTPError

import pytest

from tests.compat import stores
from tests.compat.release import RELEASED
from tests.support.process import WAIT_S, GatewayProcess, run_command
from tests.support.redis import RedisServer
from tests.support.secrets import GITHUB_MARKER


@pytest.fixture(params=["sqlite", "redis", "export into sqlite", "export into redis"])
def store(request, tmp_path):
    """A gateway that is not yet started, and what the release answered on its store."""
    data = tmp_path / "data"
    data.mkdir(mode=0o700)
    (data / "operator.token").touch(mode=0o600)
    (data / "operator.token").write_text(stores.token("operator") + "\n")
    with ExitStack() as stack:
        flags, answers = [], "sqlite-answers.json"
        if request.param.endswith("redis"):
            redis = stack.enter_context(RedisServer(tmp_path / "redis"))
            flags = ["--store", redis.url]
        if request.param == "sqlite":
            shutil.copyfile(RELEASED / "store.db", data / "store.db")
        elif request.param == "redis":
            stores.load_redis(redis, RELEASED / "redis.jsonl")
            answers = "redis-answers.json"
        else:
            imported = run_command("import", RELEASED / "export.jsonl", "--data", data, *flags)
            assert imported.returncode == 0, imported.stderr
        yield GatewayProcess(data, *flags), json.loads((RELEASED / answers).read_text())


def test_a_released_store_opens_whole(store):
    gateway, released = store
    with gateway:
        clients = stores.clients(gateway.url)
        check_answers(clients["operator"], released)
        check_tokens_and_grants(clients)
        finish_queued_work(clients)
        decide_waiting_work(clients)
        write_a_version(clients["researcher"])
        assert "Traceback" not in gateway.log


def without_additions(today, released):
    """`today`, less the fields that `released` does not have."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {
            key: without_additions(today[key], released[key]) for key in released if key in today
        }
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return [*map(without_additions, today, released)]
    return today


def check_answers(operator, released):
    # The trail first, since each read adds to it. Its new records are dated before the old.
    for query, records in released["audit"].items():
        today = operator.get(f"/v1/audit?{query}")["records"]
        today = [record for record in today if record["time"] >= records[-1]["time"]]
        assert without_additions(today, records) == records, query
    # The release left out what was offered to an agent and not taken. The start adds that.
    everything = released["answers"]["/v1/handoffs"]["handoffs"]
    for_writer = [each for each in everything if each["envelope"]["to"] == "writer"]
    corrected = {"/v1/handoffs?agent=writer": {"handoffs": for_writer, "next": None}}
    deadline = time.monotonic() + WAIT_S
    while len(operator.get("/v1/handoffs?agent=writer")["handoffs"]) < len(for_writer):
        assert time.monotonic() < deadline
    for path, answer in (released["answers"] | corrected).items():
        assert without_additions(operator.get(path), answer) == answer, path
    for name, events in released["events"].items():
        today, events = by_stream(operator.events(name)), by_stream(events)
        assert without_additions(today, events) == events, name


def by_stream(events):
    """A request and its reply each keep their order, and may interleave in any way."""
    return sorted(events, key=lambda event: (event["type"] == "outcome", event.get("reply", False)))


def status(client, path):
    try:
        client.get(path)
    except HTTPError as error:
        with error:
            return error.code
    return 200


def check_tokens_and_grants(clients):
    assert {
        name: status(each, "/v1/board/output/researcher/plan") for name, each in clients.items()
    } == {
        "operator": 200,
        "researcher": 200,
        "writer": 200,  # By the `keys` of a handoff that it completed.
        "worker": 403,
        "writer before rotation": 401,
        "revoked": 401,
    }
    assert status(clients["writer"], "/v1/board/output/researcher/private") == 403
    assert status(clients["researcher"], "/v1/board/output/researcher/deleted") == 404
    assert status(clients["researcher"], "/v1/board/output/writer/finished/reply") == 200


def take(client, query=""):
    offer = client.post(f"/v1/inbox/claim?wait_s=10{query}")
    return offer, client.post(f"/v1/handoffs/{offer['id']}/accept", attempt=offer["attempt"])


def complete(clients, callee, name, attempt=1):
    clients[callee].post(f"/v1/handoffs/{name}/complete", result="done", attempt=attempt)
    outcome = clients["researcher"].events(name)[-1]
    assert (outcome["state"], outcome["result"]) == ("completed", "done")


def finish_queued_work(clients):
    worker, writer = clients["worker"], clients["writer"]
    for number in (1, 2):
        offer, accepted = take(worker, "&queue=jobs")
        assert offer["id"] == f"queued-{number}"
        assert worker.get(f"/v1/board/{accepted['pointer']}")["value"] == {"n": number}
        complete(clients, "worker", offer["id"])

    offer, accepted = take(writer)
    assert offer["id"] == "offered"
    assert [(turn["id"], turn["reply"]) for turn in accepted["history"]] == [
        ("finished", "A draft.")
    ]
    complete(clients, "writer", "offered")
    assert "".join(each.get("text", "") for each in writer.events("offered")) == "Read this later."


def decide_waiting_work(clients):
    operator, writer = clients["operator"], clients["writer"]
    entry = "/v1/board/output/researcher/review"
    assert status(writer, entry) == 403
    operator.post("/v1/handoffs/review/release")
    assert writer.get(entry)["value"]["text"] == f"Log in with {GITHUB_MARKER} and carry on."
    complete(clients, "writer", "review")

    operator.post("/v1/handoffs/dead-letter/retry")
    offer, _ = take(clients["worker"], "&queue=flaky")
    complete(clients, "worker", "dead-letter", offer["attempt"])
    assert operator.get("/v1/handoffs?waiting=true")["handoffs"] == []


def write_a_version(researcher):
    plan = "/v1/board/output/researcher/plan"
    assert researcher.call("PUT", plan, {"step": 4})["version"] == 4
    assert researcher.get(f"{plan}?version=1")["value"]["step"] == 1


def test_a_released_benchmark_result_can_be_compared():
    result = RELEASED / "bench.json"
    compared = run_command("bench", "compare", result, result, "--json")
    assert compared.returncode == 0, compared.stderr
    assert json.loads(compared.stdout)
