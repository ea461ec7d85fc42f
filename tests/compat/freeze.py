"""Writes `released/` with the released code. Those files are a record: never write them again.

python -m tests.compat.freeze FOLDER    # with the frameworks installed
"""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.compat import release, stores, surface
from tests.support.process import GatewayProcess, run_command
from tests.support.redis import RedisServer
from tests.support.secrets import github_token

# The gateway writes as if in 2090, so that no deadline or retention passes while the files are in
# use, and it issues the tokens that `stores.token` builds.
SITECUSTOMIZE = """
import hashlib, itertools, secrets, time
now, numbers = time.time, itertools.count()
ahead = 3786912000 - now()
time.time = lambda: now() + ahead
secrets.token_urlsafe = lambda _: hashlib.sha256(b"%d" % next(numbers)).hexdigest()[:43]
"""
CONFIG = "[queues.flaky]\nmax_deliveries = 1\n"
BENCH = "bench --suite relay --streams 2 --seconds 0.2 --repeats 2 --scale 0.01 --json"


def fill(url):
    """Over HTTP, since a socket that closes would start its handoffs' grace time."""
    clients = stores.clients(url)
    operator, researcher, writer, worker = map(
        clients.get, ("operator", "researcher", "writer", "worker")
    )
    for name in ("researcher", "writer", "worker", "revoked"):
        operator.post("/v1/admin/agents", name=name)
    operator.post("/v1/admin/agents/writer/rotate")
    operator.call("DELETE", "/v1/admin/agents/revoked")
    profile = {"capabilities": ["writing"], "contract": {"callers": ["researcher"]}}
    writer.call("PUT", "/v1/profile", {"description": "Writes posts", **profile})

    for step in (1, 2, 3):
        researcher.call("PUT", "/v1/board/output/researcher/plan", {"step": step, "by": "Zoë 日本"})
    researcher.call("PUT", "/v1/board/output/researcher/private?ttl_s=3600", ["not granted"])
    researcher.call("PUT", "/v1/board/output/researcher/deleted", 1)
    researcher.call("DELETE", "/v1/board/output/researcher/deleted")

    def hand_off(name, *chunks, to="writer", **fields):
        researcher.post("/v1/handoffs", id=name, to=to, summary=f"The {name} one", **fields)
        for text in chunks:
            researcher.post(f"/v1/handoffs/{name}/chunk", text=text)
        if chunks:
            researcher.post(f"/v1/handoffs/{name}/end")

    def accept(name):
        assert writer.post("/v1/inbox/claim")["id"] == name
        writer.post(f"/v1/handoffs/{name}/accept")

    risky = "Log in with ", github_token()[:9], github_token()[9:], " and carry on."
    hand_off("finished", "Draft ", "the café post.", keys=["output/researcher/plan"], thread="blog")
    accept("finished")
    writer.post("/v1/handoffs/finished/chunk", text="Hmm. ", reply=True, channel="reasoning")
    writer.post("/v1/handoffs/finished/chunk", text="A draft.", reply=True)
    writer.post("/v1/handoffs/finished/complete", result={"words": 2})
    hand_off("cutover", *risky)
    accept("cutover")
    writer.post("/v1/handoffs/cutover/complete", result="read")
    hand_off("refused", mode="push", data={"form": "sonnet"})
    accept("refused")
    writer.post("/v1/handoffs/refused/refuse", refusal={"kind": "scope", "evidence": "prose only"})
    hand_off("review", *risky, on_risk="review")
    accept("review")
    hand_off("dead-letter", to="flaky", mode="pull", data={"n": 0})
    worker.post("/v1/inbox/claim?queue=flaky")
    refusal = {"kind": "budget", "disposition": "retryable"}
    worker.post("/v1/handoffs/dead-letter/refuse", refusal=refusal)
    for number in (1, 2):
        hand_off(f"queued-{number}", to="jobs", mode="pull", data={"n": number})
    hand_off("offered", "Read this ", "later.", thread="blog")


def read_all(url):
    """The operator's answer to each request that reads the store."""
    operator = stores.clients(url)["operator"]
    handoffs = operator.get("/v1/handoffs")["handoffs"]
    paths = ["/v1/admin/agents", "/v1/agents", "/v1/board", "/v1/handoffs"]
    paths += [f"/v1/handoffs?{by}" for by in ("waiting=true", "state=completed", "agent=writer")]
    paths += [f"/v1/handoffs/{name}" for name in (each["id"] for each in handoffs)]
    for entry in operator.get("/v1/board")["entries"]:
        path = f"/v1/board/{entry['key']}"
        paths += [f"{path}?history", *(f"{path}?version={n + 1}" for n in range(entry["version"]))]
    answers = {path: operator.get(path) for path in paths}
    events = {name: operator.events(name) for name in ("finished", "cutover", "refused")}
    filters = ("limit=1000", "agent=writer", "handoff=finished", "key=output/researcher/plan")
    audit = {query: operator.get(f"/v1/audit?{query}")["records"] for query in filters}
    return {"answers": answers, "events": events, "audit": audit}


def write_store(scratch, answers, *flags):
    (scratch / "sitecustomize.py").write_text(SITECUSTOMIZE)
    (scratch / "gateway.toml").write_text(CONFIG)
    data = Path(tempfile.mkdtemp(dir=scratch))
    env = {"PYTHONPATH": os.pathsep.join([str(scratch), release.python_path()])}
    with GatewayProcess(data, "--config", scratch / "gateway.toml", *flags, env=env) as gateway:
        assert gateway.operator_token == stores.token("operator")
        fill(gateway.url)
        time.sleep(1)  # For what is committed after its answer.
        answers.write_text(json.dumps(read_all(gateway.url), indent=1) + "\n")
    return data


def main(folder, scratch):
    env = {"PYTHONPATH": release.python_path()}
    data = write_store(scratch, folder / "sqlite-answers.json")
    shutil.copyfile(data / "store.db", folder / "store.db")
    assert {path.name for path in data.iterdir()} == {"store.db", "store.lock", "operator.token"}
    run_command("export", folder / "export.jsonl", "--force", "--data", data, env=env, check=True)
    with RedisServer(scratch / "redis") as redis:
        write_store(scratch, folder / "redis-answers.json", "--store", redis.url)
        stores.save_redis(redis, folder / "redis.jsonl")
    (folder / "bench.json").write_text(run_command(*BENCH.split(), env=env, check=True).stdout)
    with GatewayProcess(data, env=env) as gateway:
        release.run_python("-m", "tests.compat.freeze", folder, gateway.url)


def write_surface(folder, url):
    """In a process that imports the released code."""
    operator = stores.clients(url)["operator"]
    (folder / "surface.txt").write_text(surface.of_gateway(operator).text())
    (folder / "integrations.txt").write_text(surface.of_integrations().text())


if __name__ == "__main__":
    if sys.argv[2:]:
        write_surface(Path(sys.argv[1]), sys.argv[2])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(sys.argv[1]), Path(scratch))
