import json
import re
import resource
import signal
import socket
import stat
from pathlib import Path

import msgspec
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from handoff_gateway import config
from handoff_gateway.server.process.run import raise_open_files_limit
from tests.support.process import GatewayProcess, run_command

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "config.toml"


def refusal(*flags, **options):
    result = run_command("serve", *flags, **options)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_tells_clients_to_reconnect_and_exits_with_0(tmp_path, number):
    with GatewayProcess(tmp_path / "data", "--open", "--config", EXAMPLE) as gateway:
        with connect(f"ws://127.0.0.1:{gateway.port}/v1/ws?agent=a", proxy=None) as client:
            assert json.loads(client.recv())["agent"] == "a"
            assert gateway.stop(number) == 0
            with pytest.raises(ConnectionClosed) as closed:
                client.recv()
        assert closed.value.rcvd.code == 1012
        assert "Traceback" not in gateway.log
    assert stat.S_IMODE((tmp_path / "data/operator.token").stat().st_mode) == 0o600
    assert not (tmp_path / "data/address.json").exists()


def test_flags_beat_the_environment_which_beats_the_file(tmp_path):
    file = tmp_path / "gateway.toml"
    file.write_text('[server]\nstore = "neither"\ndata = "from-file"\nport = 1')
    env = {"HANDOFF_STORE": "sqlite", "HANDOFF_DATA": "from-env"}
    with GatewayProcess(tmp_path / "from-flag", "--config", file, env=env) as gateway:
        assert gateway.port != 1
    assert [path.name for path in tmp_path.glob("from-*")] == ["from-flag"]


def test_json_logs_are_all_json(tmp_path):
    with GatewayProcess(tmp_path, "--log-format", "json", "--open") as gateway:
        gateway.stop()
        lines = [json.loads(line) for line in gateway.log.splitlines()]
    assert lines[0]["message"] == f"Listening on {gateway.url}"
    assert [line["level"] for line in lines] == ["info", "warning", "info"]


def test_the_open_files_limit_is_raised():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        raise_open_files_limit()
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= min(before[1], 10240)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert refusal("--port", port).endswith(f"port {port}: Address already in use")


async def test_a_locked_data_directory_is_one_line(gateway):
    assert "in use by another gateway" in refusal("--port", 0, "--data", gateway.data_dir)
    assert (gateway.data_dir / "address.json").exists()


def test_a_bad_config_is_one_line_that_names_the_key(tmp_path):
    (tmp_path / "bad.toml").write_text('[limits]\nchannels = "many"')
    assert "limits.channels" in refusal("--config", "bad.toml", "--port", 0)


def test_the_example_holds_when_its_comments_are_switched_on(tmp_path):
    (tmp_path / "all.toml").write_text(re.sub(r"(?m)^# (\w+ = )", r"\1", EXAMPLE.read_text()))
    assert config.load_config(tmp_path / "all.toml").server.workers == 4


def test_the_example_shows_the_real_defaults():
    example, defaults = config.load_config(EXAMPLE), config.Config()
    for section in ("server", "scanner", "risk", "limits", "retention"):
        assert getattr(example, section) == getattr(defaults, section)


@pytest.mark.parametrize(
    "section", [config.Server, config.Scanner, config.Risk, config.Limits, config.Retention]
)
def test_every_key_is_documented(section):
    page = (ROOT / "docs" / "configuration.md").read_text()
    names = [field.name for field in msgspec.structs.fields(section)]
    assert [name for name in names if f"| `{name}` |" not in page] == []
