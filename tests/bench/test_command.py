"""The command, with real servers. Nothing here asserts on speed."""

import asyncio
import html
import os
import shutil
import signal
import subprocess
import time
import xml.etree.ElementTree as ET

import psutil
import pytest
from click.testing import CliRunner

from handoff_bench.suites import GROUPS, SUITES
from handoff_gateway.cli import main
from tests.support import needs
from tests.support.redis import free_port

# The search for the highest rate has tests of its own: here it would load the machine to the full.
SEARCHES = ("capacity", "half-rate")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bench")


@pytest.fixture(scope="module")
def whole_run(bench, folder):
    suites = [f"--suite={name}" for name in SUITES if name not in SEARCHES]
    outputs = "--json", "--html", folder / "report.html", "--plots", folder / "plots"
    # The user's own store must never be given the load.
    environment = {**os.environ, "HANDOFF_STORE": f"redis://127.0.0.1:{free_port()}"}
    done = bench(*suites, "--soak-seconds", 0.3, *outputs, env=environment)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def suites(whole_run):
    return whole_run.report["suites"]


@pytest.mark.timeout(600)
class TestWholeRun:
    def test_every_suite_gives_figures(self, suites):
        for name, section in suites.items():
            assert section["rows"] and not section["skipped"], name
            filled = {column for row in section["rows"].values() for column in row}
            assert filled == set(section["columns"]), name
            assert not any("did not arrive" in warning for warning in section["warnings"]), name

    def test_transports_are_side_by_side(self, suites):
        needs.program("redis-server", "valkey-server")
        rows = suites["transport"]["rows"]
        expected = {"direct", "bare aiohttp relay", "bare websockets relay", "gateway"}
        assert set(rows) - {"nginx"} == expected | {"gateway on Redis"}
        assert ("nginx" in rows) == bool(shutil.which("nginx"))
        assert all(rows[name]["cpu_per_token"]["value"] > 0 for name in set(rows) - {"direct"})
        assert {"stream", "push", "pointer", "pull", "pull on Redis"} <= set(
            suites["modes"]["rows"]
        )

    def test_per_chunk_matching_leaks_and_the_gateway_does_not(self, suites):
        leaked = {name: row["leaked"]["value"] for name, row in suites["filters"]["rows"].items()}
        assert leaked.pop("per-chunk matching") > 700
        assert set(leaked.values()) == {0}
        assert suites["cutover"]["rows"]["gateway"]["leaked"]["value"] == 0
        assert suites["filters"]["rows"]["handoff-gateway"]["false_cutovers"]["value"] == 0

    def test_the_filters_that_buffer_delay_every_token(self, suites):
        delayed = {name: row["delayed"]["value"] for name, row in suites["filters"]["rows"].items()}
        assert delayed["sliding window"] == delayed["whole-reply buffering"] == 100
        assert delayed["handoff-gateway"] < 5

    def test_each_target_is_printed_and_in_the_page(self, whole_run, suites, folder):
        page = (folder / "report.html").read_text(encoding="utf-8")
        labels = [target["label"] for section in suites.values() for target in section["targets"]]
        assert len(labels) >= 16
        for label in labels:
            assert label in whole_run.stderr
            assert "`" in label or html.escape(label) in page
        assert "<svg" in page
        assert not any(mark in page for mark in ("<script", "src=", "href=", "url("))

    def test_plots_are_saved_as_svg(self, whole_run, folder):
        plots = {path.stem: ET.parse(path) for path in (folder / "plots").iterdir()}
        assert set(plots) == {"latency", "relay", "sealing", "soak"}
        assert len(plots["latency"].findall(".//{*}polyline")) >= 4

    def test_no_token_is_shown(self, whole_run):
        assert "hgw_" not in whole_run.stdout + whole_run.stderr


async def test_a_running_gateway_is_measured_and_left_with_no_open_handoff(bench, gateway):
    token = await gateway.token("bench")
    interrupted = await gateway.wire("bench", "/v1/ws?offers=claimed")
    await interrupted.ask("open", id="bench-old", to="bench", summary="From an earlier run")
    arguments = "--url", gateway.url, "--token", token, "--json"
    done = await asyncio.to_thread(bench, *arguments, "--suite=transport", "--suite=memory")

    assert done.returncode == 0, done.stderr
    assert list(done.report["suites"]["transport"]["rows"]) == ["direct", "gateway"]
    assert "--url" in done.report["suites"]["memory"]["skipped"]
    assert token not in done.stdout + done.stderr
    listing = await (await (await gateway.http("operator")).get("/v1/handoffs")).json()
    assert {handoff["state"] for handoff in listing["handoffs"]} == {"completed", "cancelled"}


async def test_an_agents_real_work_is_not_taken(bench, gateway):
    sender, token = await gateway.wire("sender"), await gateway.token("writer")
    await sender.ask("open", id="real", to="writer", summary="Draft the post")
    done = await asyncio.to_thread(bench, "--url", gateway.url, "--token", token, "--suite=modes")

    assert done.returncode == 1
    assert "real work waiting" in done.stdout
    assert (await sender.ask("inspect", id="real"))["state"] == "offered"


async def test_a_gateway_that_wants_a_token_says_so(bench, gateway):
    done = await asyncio.to_thread(bench, "--url", gateway.url)
    assert done.returncode == 1
    assert done.stderr.endswith("HANDOFF_TOKEN must hold a current token of this gateway\n")


def test_an_unreachable_gateway_is_one_line(bench):
    done = bench("--url", f"http://127.0.0.1:{free_port()}")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("Error: cannot reach 127.0.0.1:")
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_benchmark(bench_command, tmp_path, number):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([*bench_command, "--suite=soak"], env=environment) as process:
        try:
            children = wait_for(lambda: children_once_loading(process.pid))
        finally:
            process.send_signal(number)
    wait_for(lambda: not any(map(is_alive, children)) and not any(tmp_path.iterdir()))
    assert process.returncode == (130 if number == signal.SIGINT else -number)


def children_once_loading(pid):
    children = psutil.Process(pid).children(recursive=True)
    try:
        return any("handoff_bench.load.worker" in each.cmdline() for each in children) and children
    except psutil.Error:
        return None


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--suite", "quick"], "choose from default, all, transport"),
        (["--json", "compare", "a.json", "b.json"], "goes after it"),
        (["--streams", "0"], "--streams"),
        (["--rate", "nan"], "finite"),
        (["--rate", "1e9"], "is over 5,000,000 tokens"),
        (["--url", "localhost:8765"], "a gateway's address"),
        (["--url", "http://me:hunter2@127.0.0.1"], "a gateway's address"),
        (["--corpus", "no-such-file.txt"], "no-such-file.txt: No such file"),
    ],
)
def test_bad_input_is_named(arguments, message):
    result = CliRunner().invoke(main, ["bench", *arguments])
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert "hunter2" not in result.output


def test_help_names_every_suite():
    text = CliRunner().invoke(main, ["bench", "--help"]).output
    assert [name for name in (*GROUPS, *SUITES) if name not in text] == []
