"""The Autobahn suite against a gateway's `/v1/ws`, made to echo, and a relay in front of it.

    python -m fuzz.autobahn REPORT_DIR WSTEST...

WSTEST is the command of `autobahntestsuite`, which needs Python 2.7.
"""

import asyncio
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from aiohttp import WSMsgType

from handoff_gateway.config import parse_config
from handoff_gateway.config.source import RelaySource
from handoff_gateway.server.api import websocket
from handoff_gateway.server.process.run import run, running

_MAX_FRAME = 32 << 20
_COMPRESSION = ["12.*", "13.*"]


class _Echo:
    """In the place of a `Session`, since the suite expects its messages back, and no `hello`."""

    lanes = SimpleNamespace(busy=False)

    def __init__(self, gateway, agent, socket, **options):
        self._socket = socket

    def receive(self, payload):
        return self._socket.send_frame(bytes(payload))

    def reject(self, payload, error):
        self._socket.send_frame(bytes(payload), WSMsgType.BINARY)

    async def close(self):
        pass


async def _test(reports, data_dir, wstest):
    config = parse_config({"server": {"data": data_dir, "port": 0, "open": True}})
    async with running(config) as gateway:
        # An echo has no end of text, so the relay must hold nothing back between messages.
        upstream = {"url": gateway.url, "whole_messages": True, "max_event_bytes": _MAX_FRAME}
        source = RelaySource(server={"data": data_dir, "port": 0}, upstream=upstream)
        async with running(source.load()) as relay:
            bases = {"gateway": gateway.url, "relay": relay.url}
            urls = {name: f"ws{base[4:]}/v1/ws?agent=suite" for name, base in bases.items()}
            spec = {
                "outdir": str(reports),
                "servers": [{"agent": name, "url": url} for name, url in urls.items()],
                "cases": ["*"],
                "exclude-cases": _COMPRESSION,
            }
            (spec_file := reports / "spec.json").write_text(json.dumps(spec))
            command = *wstest, "--mode", "fuzzingclient", "--spec", spec_file
            await (await asyncio.create_subprocess_exec(*command)).wait()


def main(reports, *wstest):
    reports = Path(reports)
    reports.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as data_dir, patch.object(websocket, "Session", _Echo):
        run(_test(reports, data_dir, wstest))
    for server, cases in json.loads((reports / "index.json").read_text()).items():
        verdicts = defaultdict(list)
        for case, result in cases.items():
            verdicts[result["behavior"], result["behaviorClose"]].append(case)
        for (behavior, closing), names in verdicts.items():
            listed = "" if behavior == closing == "OK" else " ".join(names)
            print(f"{server}: {len(names)} {behavior}, closing {closing}  {listed}")


if __name__ == "__main__":
    main(*sys.argv[1:])
