import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.process import WAIT_S, GatewayProcess, run_command


@pytest.fixture
def fleet(tmp_path, redis_url):
    (tmp_path / "tmp").mkdir()
    flags = ("--store", redis_url, "--workers", 2, "--log-level", "debug")
    with GatewayProcess(tmp_path / "data", *flags, env={"TMPDIR": str(tmp_path / "tmp")}) as fleet:
        yield fleet


def workers(fleet):
    return [int(pid) for pid in re.findall(r"worker (\d+) is ready", fleet.log)]


def wait_until(condition):
    deadline = time.monotonic() + WAIT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_workers_share_agents_and_one_that_dies_is_replaced(fleet, tmp_path):
    sender, reader = ({"HANDOFF_TOKEN": fleet.add_agent(name)} for name in ("sender", "reader"))
    os.kill(workers(fleet)[0], signal.SIGKILL)
    wait_until(lambda: len(workers(fleet)) == 3)
    with ThreadPoolExecutor() as pool:
        heard = pool.submit(run_command, "listen", "--once", "--url", fleet.url, env=reader)
        sent = run_command("send", "reader", "--url", fleet.url, env=sender, input="hello")
    assert (sent.returncode, heard.result().stdout) == (0, "hello")

    assert len(list((tmp_path / "tmp").iterdir())) == 1
    assert fleet.stop() == 0
    assert fleet.log.count("draining") == 2
    assert list((tmp_path / "tmp").iterdir()) == []
    assert not is_listening(fleet.port)


def test_workers_die_with_their_supervisor(fleet, tmp_path):
    fleet.kill()
    wait_until(lambda: not is_listening(fleet.port))
    wait_until(lambda: not list((tmp_path / "tmp").iterdir()))
    assert fleet.log.count("draining") == 2


def test_the_port_of_other_workers_is_not_joined(redis_url):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        result = run_command("serve", "--store", redis_url, "--workers", 2, "--port", port)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "Address already in use" in result.stderr


@pytest.mark.parametrize(("store", "cause"), [("sqlite", "need Redis"), ("neither", "redis://")])
def test_a_store_that_will_not_do_is_reported_once(store, cause):
    result = run_command("serve", "--store", store, "--workers", 2, "--port", 0)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
