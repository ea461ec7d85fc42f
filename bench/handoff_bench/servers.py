"""The servers under test, each a real process on a free loopback port."""

import grp
import os
import re
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from handoff_bench.errors import BenchError
from handoff_bench.load.wire import Endpoint
from handoff_bench.processes import Child, ProcessGroup, python_module

COMMAND = python_module("handoff_gateway")

_START_S = 60
_URL = re.compile(r"(?:Listening on|Relaying) (http://127\.0\.0\.1:\d+)\s")

_NGINX = """
{account} daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections {connections}; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass {upstream};
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade;
            proxy_buffering off;
        }}
    }}
}}
"""


class Gateway(NamedTuple):
    """A running gateway, as an agent and as the operator reach it."""

    agent: Endpoint
    operator: Endpoint


def python_of(checkout: str, command: Sequence[str]) -> list[str]:
    """A Python command that imports the packages of another checkout."""
    folders = [Path(checkout, package).absolute() for package in ("filters", "gateway")]
    if not (folders[1] / "handoff_gateway").is_dir():
        raise BenchError("--baseline must be the top folder of a checkout of handoff-gateway")
    return ["env", f"PYTHONPATH={os.pathsep.join(map(str, folders))}", *command]


def redis_program() -> str | None:
    """None unless both the server and the gateway's client for it are installed."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    return program if find_spec("redis") else None


@contextmanager
def gateway(
    processes: ProcessGroup, *, store: str = "sqlite", config: str = "", checkout: str | None = None
) -> Iterator[Gateway]:
    """`handoff-gateway serve` as it comes, plus any `config`, with one agent."""
    command = python_of(checkout, COMMAND) if checkout else COMMAND
    with ExitStack() as stack:
        folder = stack.enter_context(processes.folder())
        place: list[str | Path] = ["--data", folder / "data"]
        helpers: tuple[int, ...] = ()
        if store == "redis":
            redis = stack.enter_context(_redis(processes))
            place, helpers = [*place, "--store", redis.url], redis.pids
        token = processes.output("agents add", [*command, "agents", "add", "bench", *place]).strip()
        (folder / "gateway.toml").write_text(config, encoding="utf-8")
        serve = [*command, "serve", "--port", "0", "--config", folder / "gateway.toml", *place]
        url, _, pids = stack.enter_context(_announced(processes, "the gateway", serve))
        operator_token = (folder / "data" / "operator.token").read_text().strip()
        yield Gateway(Endpoint(url, token, pids + helpers), Endpoint(url, operator_token))


@contextmanager
def relay(
    processes: ProcessGroup, upstream: str, checkout: str | None = None
) -> Iterator[Endpoint]:
    with processes.folder() as folder:
        command = [*COMMAND, "relay", upstream, "--port", "0"]
        if checkout:  # The first release's relay stores nothing, and has no --data.
            command = python_of(checkout, ["env", f"HANDOFF_DATA={folder}", *command])
        else:
            command += "--data", str(folder)
        with _announced(processes, "the relay", command) as started:
            yield started


@contextmanager
def bare(processes: ProcessGroup, kind: str, *arguments: str) -> Iterator[Endpoint]:
    command = [*python_module("handoff_bench.baselines.relays"), kind, *arguments]
    with _announced(processes, f"the bare {kind} relay", command) as started:
        yield started


@contextmanager
def nginx(processes: ProcessGroup, upstream: str, streams: int) -> Iterator[Endpoint]:
    port = _free_port()
    with processes.folder() as folder:
        # Started by root, it would look for a `nobody` group, which not every system has.
        account = f"user root {grp.getgrgid(0).gr_name};" if os.geteuid() == 0 else ""
        (folder / "nginx.conf").write_text(
            _NGINX.format(
                account=account, port=port, upstream=upstream, connections=4 * streams + 64
            )
        )
        command: list[str | Path] = ["nginx", "-p", folder, "-c", folder / "nginx.conf"]
        with processes.child("nginx", command) as child:
            _wait_for_port(child, port)
            yield Endpoint(f"http://127.0.0.1:{port}", pids=(child.process.pid,))


@contextmanager
def _redis(processes: ProcessGroup) -> Iterator[Endpoint]:
    """Every write is synced, so that an acknowledgement means what it does with SQLite."""
    program, port = redis_program(), _free_port()
    assert program
    with processes.folder() as folder:
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder)]
        command += ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]
        with processes.child("Redis", command) as child:
            _wait_for_port(child, port)
            yield Endpoint(f"redis://127.0.0.1:{port}", pids=(child.process.pid,))


@contextmanager
def _announced(
    processes: ProcessGroup, name: str, command: Sequence[str | Path]
) -> Iterator[Endpoint]:
    with processes.child(name, command) as child:
        for _ in _while_starting(child):
            if found := _URL.search(child.log.read_text(errors="replace")):
                break
        assert found
        yield Endpoint(found[1], pids=(child.process.pid,))


def _wait_for_port(child: Child, port: int) -> None:
    for _ in _while_starting(child):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return


def _while_starting(child: Child) -> Iterator[None]:
    deadline = time.monotonic() + _START_S
    while child.process.poll() is None and time.monotonic() < deadline:
        yield
        time.sleep(0.01)
    raise child.failure("did not start")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port
