"""The Autobahn suite against an echo made of the gateway's `Socket`, and the relay in front of it.

    python -m fuzz.autobahn REPORT_DIR WSTEST...

WSTEST is the command of `autobahntestsuite`, which needs Python 2.7.
"""

import asyncio
import json
import sys
from collections import defaultdict
from pathlib import Path

from aiohttp import WSMsgType, web

from handoff_filters import Redactor
from handoff_gateway.config.relays import Upstream
from handoff_gateway.server.relay.standalone import relaying
from handoff_gateway.server.run import listening, run
from handoff_gateway.server.socket import Socket

_MAX_FRAME = 32 << 20
_COMPRESSION = ["12.*", "13.*"]


async def _echo(request):
    socket = Socket(request, max_frame=_MAX_FRAME)
    await socket.accept()
    while True:
        kind, payload, _ = await socket.response.receive()
        if kind in (WSMsgType.TEXT, WSMsgType.BINARY):
            socket.send_frame(bytes(payload), kind)
        elif not socket.control(kind, payload):
            await socket.finish()
            return socket.response


async def _test(reports, wstest):
    app = web.Application()
    app.router.add_get("/", _echo)
    async with listening(app, "127.0.0.1", 0) as echo:
        # An echo has no end of text, so the relay must hold nothing back between messages.
        upstream = Upstream(url=echo, whole_messages=True, max_event_bytes=_MAX_FRAME)
        async with relaying(upstream, Redactor(), "127.0.0.1", 0, reports) as relay:
            urls = {"socket": echo, "relay": relay}
            spec = {
                "outdir": str(reports),
                "servers": [{"agent": name, "url": "ws" + url[4:]} for name, url in urls.items()],
                "cases": ["*"],
                "exclude-cases": _COMPRESSION,
            }
            (spec_file := reports / "spec.json").write_text(json.dumps(spec))
            command = *wstest, "--mode", "fuzzingclient", "--spec", spec_file
            await (await asyncio.create_subprocess_exec(*command)).wait()


def main(reports, *wstest):
    reports = Path(reports)
    reports.mkdir(parents=True, exist_ok=True)
    run(_test(reports, wstest))
    for server, cases in json.loads((reports / "index.json").read_text()).items():
        verdicts = defaultdict(list)
        for case, result in cases.items():
            verdicts[result["behavior"], result["behaviorClose"]].append(case)
        for (behavior, closing), names in verdicts.items():
            listed = "" if behavior == closing == "OK" else " ".join(names)
            print(f"{server}: {len(names)} {behavior}, closing {closing}  {listed}")


if __name__ == "__main__":
    main(*sys.argv[1:])
