"""Runs a coding agent behind `relay`, against a model that knows only what its tool results show.

It is started in a network namespace of its own, as `scripted_coder.py SCRIPT REQUESTS COMMAND...`,
and writes each request that the model gets as a line of the file REQUESTS.
"""

import asyncio
import contextlib
import fcntl
import json
import re
import socket
import struct
import sys
from pathlib import Path

from aiohttp import web

from tests.support import model_streams as streams
from tests.support.secrets import random_text

COMPOSE = f"services:\n  db:\n    environment:\n      POSTGRES_PASSWORD: {random_text(14, 4)}\n"
DEAD = "hgk" + "27182818" * 2 + "2845"


class Codex:
    """Each method gives a tool's name and its input."""

    def shell(self, command):
        return "exec_command", {"cmd": command, "login": False}

    def patch(self, *lines):
        return "apply_patch", "\n".join(["*** Begin Patch", *lines, "*** End Patch"])

    def read(self, path):
        return self.shell(f"cat {path}")

    def content(self, result):
        return result.partition("Output:\n")[2]

    def write(self, path, text):
        return self.patch(f"*** Add File: {path}", *(f"+{line}" for line in text.splitlines()))

    def edit(self, path, above, old, new):
        return self.patch(f"*** Update File: {path}", "@@", f" {above}", f"-{old}", f"+{new}")

    def result(self, request):
        output = request["input"][-1].get("output", "")
        return output if isinstance(output, str) else output[-1]["text"]

    def events(self, name, arguments, number):
        is_custom = isinstance(arguments, str)
        text = json.dumps(arguments) if arguments and not is_custom else arguments
        stream = json.dumps(streams.responses(["Done."] * (not name), list(text), tool=name))
        if is_custom:
            stream = stream.replace("function_call_arguments", "custom_tool_call_input")
            stream = stream.replace('"function_call"', '"custom_tool_call"')
            stream = stream.replace('"arguments":', '"input":')
        return json.loads(re.sub(r'"(call|fc|msg|resp)_\d"', rf'"\1_{number}"', stream))


class CodexScripts(Codex):
    """Codex's newer models call the same tools from JavaScript."""

    def content(self, result):
        return json.loads(result)["output"]

    def events(self, name, arguments, number):
        script = name and f"text(await tools.{name}({json.dumps(arguments)}));"
        return super().events(name and "exec", script, number)


class Opencode:
    def shell(self, command):
        return "bash", {"command": command}

    def read(self, path):
        return "read", {"filePath": str(Path.cwd() / path)}

    def content(self, result):
        return "".join(f"{line}\n" for line in re.findall(r"^\d+: (.*)", result, re.M))

    def write(self, path, text):
        return "write", self.read(path)[1] | {"content": text}

    def edit(self, path, above, old, new):
        change = {"oldString": f"{above}\n{old}", "newString": f"{above}\n{new}"}
        return "edit", self.read(path)[1] | change

    def result(self, request):
        return request["messages"][-1]["content"][-1].get("content")

    def events(self, name, arguments, number):
        pieces = list(json.dumps(arguments)) if name else ()
        stream = json.dumps(streams.anthropic(["Done."] * (not name), pieces, tool=name))
        stream = stream.replace("end_turn", "tool_use") if name else stream
        return json.loads(stream.replace("toolu_1", f"toolu_{number}"))


def tasks(agent):
    """Yields each call, and is sent its result."""
    env = agent.content((yield agent.read(".env")))
    yield agent.write(".env", f"GITHUB_TOKEN=ghp_{DEAD}\n")  # A slip, which must not run.
    assert agent.content((yield agent.read(".env"))) == env
    yield agent.write(".env", env.replace("PORT=3000", "PORT=8080"))

    key_line, line = agent.content((yield agent.read("app.yml"))).splitlines()
    yield agent.edit("app.yml", key_line, line, "debug: true")

    yield agent.shell(f"printf %s {re.search('GITHUB_TOKEN=ghp_(.*)', env)[1]} | tee used.txt")
    yield agent.write("compose.yaml", COMPOSE)
    yield agent.write("copy.pem", agent.content((yield agent.read("key.pem"))))


def model(agent, log):
    script, count = tasks(agent), 0

    async def answer(http_request):
        nonlocal count
        request, call = await http_request.json(), ("", "")
        print(json.dumps(request), file=log, flush=True)
        if '"tools"' in json.dumps(request):  # Else it asks for the session's title.
            count += 1
            with contextlib.suppress(StopIteration):
                call = script.send(agent.result(request) if count > 1 else None)
        body = streams.sse(agent.events(*call, count), named=True)
        return web.Response(body=body, content_type="text/event-stream")

    app = web.Application(client_max_size=2**24)
    app.router.add_post("/{path:.*}", answer)
    return app


async def main(agent, log, command):
    runner = web.AppRunner(model(agent, log))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 9000).start()
    relay = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "handoff_gateway", "relay", "http://127.0.0.1:9000"),
        cwd=Path.home(),
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        await relay.stdout.readline()
        return await (await asyncio.create_subprocess_exec(*command)).wait()
    finally:
        relay.terminate()
        await relay.wait()


def raise_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this under `unshare --net`"
    set_flags, up = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP
    with socket.socket() as probe:
        fcntl.ioctl(probe, set_flags, struct.pack("16sH22x", b"lo", up))


if __name__ == "__main__":
    raise_loopback()
    agents = {it.__name__: it for it in (Codex, CodexScripts, Opencode)}
    with Path(sys.argv[2]).open("w") as requests:
        sys.exit(asyncio.run(main(agents[sys.argv[1]](), requests, sys.argv[3:])))
