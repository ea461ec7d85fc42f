import contextlib
import json
import signal
import subprocess
import sys

import pytest

from tests.support.process import COMMAND, WAIT_S, environment, run_command
from tests.support.secrets import GITHUB_MARKER, github_token, leaks

TOKEN = github_token()
# It runs each request's `code`, which is in hex so that the scanner does not read it.
SERVER = """
import json, os, signal, subprocess, sys, time
def say(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for line in sys.stdin:
    request = json.loads(line)
    id, params = request.get("id"), request["params"]
    exec(bytes.fromhex(params["code"])[::-1])
"""
ECHO = "say(id=id, result=params.get('text'))"


class Wrapped:
    def __init__(self, process):
        self.process = process

    def send(self, id, code, **params):
        params["code"] = code.encode()[::-1].hex()
        self.write(json.dumps({"jsonrpc": "2.0", "id": id, "method": "run", "params": params}))

    def write(self, line):
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, id, code, **params):
        self.send(id, code, **params)
        answer = self.read()
        assert answer["id"] == id
        return answer["error"]["data"]["code"] if "error" in answer else answer["result"]

    def finish(self):
        self.process.stdin.close()
        rest, self.log = self.process.stdout.read(), self.process.stderr.read()
        assert not leaks(TOKEN, rest + self.log)
        return self.process.wait(WAIT_S), rest


@pytest.fixture
def wrap():
    with contextlib.ExitStack() as stack:

        def start(*flags):
            command = [*COMMAND, "wrap", *flags, "--", sys.executable, "-c", SERVER]
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = subprocess.Popen(command, env=environment(), encoding="utf-8", **pipes)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return Wrapped(process)

        yield start


def test_clean_lines_pass_byte_for_byte_from_a_file(tmp_path):
    lines = 'Starting…\n{ "jsonrpc":"2.0", "method":"a" }\r\n\n[{"jsonrpc":"2.0","method":"b"}]\n'
    (path := tmp_path / "lines").write_bytes(lines.encode())
    with path.open() as file:
        done = subprocess.run([*COMMAND, "wrap", "cat", "-u"], stdin=file, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert sorted(done.stdout.splitlines(True)) == sorted(lines.encode().splitlines(True))


def test_all_three_streams_are_redacted_and_the_exit_code_passes(wrap):
    server = wrap()
    assert server.ask(1, "say(id=id, result=len(params['text']))", text=TOKEN) == len(GITHUB_MARKER)
    assert server.ask(2, f"say(id=id, result='{TOKEN}')") == GITHUB_MARKER
    halves = f"os.write(2, b'{TOKEN[:20]}'); time.sleep(0.05); os.write(2, b'{TOKEN[20:]}')"
    assert server.ask(3, f"{halves}; say(id=id, result=1); print('{TOKEN}'); sys.exit(7)") == 1
    assert server.finish() == (7, f"{GITHUB_MARKER}\n")
    assert GITHUB_MARKER in server.log


def test_a_key_split_over_an_agents_updates_is_hidden(wrap):
    server = wrap()
    update = "{'sessionId': 's', 'update': {'content': {'type': 'text', 'text': it}}}"
    pieces = ["use ", *(TOKEN[at : at + 5] for at in range(0, 40, 5))]
    server.send(1, f"for it in {pieces}: say(method='session/update', params={update})\n{ECHO}")
    texts = [server.read()["params"]["update"]["content"]["text"] for _ in pieces]
    assert "".join(texts) == f"use {GITHUB_MARKER}"
    assert server.read()["id"] == 1


def test_a_blocked_message_fails_its_own_request_only(wrap):
    server = wrap("--on-risk", "block")
    assert server.ask(1, "sys.exit(9)", text=TOKEN) == "blocked"
    assert server.ask("two", f"say(id=id, result='{TOKEN}')") == "blocked"
    progress = f"say(method='progress', params=dict(progressToken=5, message='{TOKEN} '))"
    assert server.ask(3, f"{progress}; {ECHO}", _meta={"progressToken": 5}) == "blocked"
    assert server.ask(4, ECHO, text="fine") == "fine"
    assert server.finish() == (0, "")


def test_a_bad_line_fails_its_own_request_only(wrap):
    server, long = wrap("--max-event-bytes", "2000"), f"'{TOKEN} ' * 9000"
    assert server.ask(1, "sys.exit(9)", text="x" * 200_000) == "frame_too_large"
    assert server.ask(2, f"say(id=id, result={long})") == "frame_too_large"
    assert server.ask(3, f"say(result={long}, id=id)") == "frame_too_large"
    assert server.ask(4, f"""print('{{"result": "{TOKEN}', flush=True)""") == "bad_json"
    server.write('{"jsonrpc": "2.0", "id": 5, "method": "run", "params": {]')
    assert server.read()["id"] == 5
    exact = (
        "say(id=id, result='x' * (2000 - len(json.dumps(dict(jsonrpc='2.0', id=6, result='')))))"
    )
    assert server.ask(6, exact).startswith("xxx")
    assert server.finish() == (0, "")


def test_a_server_that_dies_fails_every_open_request(wrap):
    server = wrap()
    server.send(1, "pass")
    # Its own child keeps the pipes open.
    server.send(2, "subprocess.Popen(['cat']); os.kill(os.getpid(), signal.SIGKILL)")
    errors = [server.read(), server.read()]
    assert [it["id"] for it in errors] == [1, 2]
    assert errors[0]["error"]["message"] == "the server was ended by signal 9 before it answered"
    assert server.process.wait(WAIT_S) == 128 + signal.SIGKILL


def test_json_too_deep_to_scan_ends_the_session(wrap):
    server = wrap()
    deep = f"say(id=id, result=json.loads('[' * 200 + '\"{TOKEN}\"' + ']' * 200))"
    assert server.ask(1, deep) == "too_deep"
    assert server.finish() == (1, "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_server(wrap, number):
    server = wrap()
    server.ask(1, f"signal.signal({number:d}, lambda *_: sys.exit(42)); {ECHO}")
    server.process.send_signal(number)
    assert server.process.wait(WAIT_S) == 42


def test_what_is_left_unscanned_is_logged(wrap):
    server = wrap("--scan", "responses", "--pass-path", "result.kept")
    code = "say(id=id, result=dict(kept=params['text'], other=params['text']))"
    assert server.ask(1, code, text=TOKEN) == {"kept": TOKEN, "other": GITHUB_MARKER}
    server.finish()
    assert "requests: in all, passed" in server.log and "42 pass_paths" in server.log


def test_a_command_that_does_not_exist_is_named():
    done = run_command("wrap", "--", "no-such-server", "--flag")
    assert done.returncode == 127 and "cannot run 'no-such-server'" in done.stderr
