"""Run `handoff-gateway bench proxy` on the relay and on other proxies, and print one table.

    python bench/compare_proxies.py --litellm VENV/bin/litellm --portkey node_modules/.bin/gateway

Each proxy is one process, with an empty home, no request log and its telemetry off. Portkey listens
on every interface, so run this in a network namespace that has only loopback (`unshare -n`).
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from handoff_bench.planting import FORMATS

GATEWAY = [sys.executable, "-m", "handoff_gateway"]
START_S = 180
# A filter gets a pattern for every planted format, so that a leak is down to streaming alone.
PATTERN = "|".join(each.pattern for each in FORMATS)
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; client_body_buffer_size 1m; client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream model {{ server 127.0.0.1:{upstream}; keepalive 32; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://model; proxy_buffering off;
            proxy_http_version 1.1; proxy_set_header Connection "";
        }}
    }}
}}
"""


class Proxy(NamedTuple):
    name: str
    command: list[str]
    config: str = ""  # Written to the file `config.yaml`.
    environment: dict[str, str] = {}
    flags: list[str] = []  # For `bench proxy`.


def litellm(program: str, port: int, model: str, *, masking: bool, rust: bool) -> Proxy:
    pattern = {"pattern_type": "regex", "name": "key", "pattern": PATTERN, "action": "MASK"}
    guardrails = [
        {
            "guardrail_name": mode,
            "litellm_params": {
                "guardrail": "litellm_content_filter",
                "mode": mode,
                "default_on": True,
                "patterns": [pattern],
            },
        }
        for mode in ("pre_call", "post_call")
    ]
    config = {
        "model_list": [
            {
                "model_name": name,
                "litellm_params": {"model": f"{name}/mock", "api_base": base, "api_key": "none"},
            }
            for name, base in (("openai", f"{model}/v1"), ("anthropic", model))
        ],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": "sk-bench-on-loopback"},
        "guardrails": guardrails if masking else [],
    }
    return Proxy(
        "LiteLLM" + ", Rust first" * rust + ", masking" * masking,
        [program, "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)],
        json.dumps(config),
        {
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            "LITELLM_LOG": "ERROR",
            "LITELLM_MODE": "PRODUCTION",
            "LITELLM_RUST_FIRST": str(rust).lower(),
        },
        [
            *("--model", "openai", "--anthropic-model", "anthropic"),
            *("-H", "Authorization: Bearer sk-bench-on-loopback"),
        ],
    )


def portkey(program: str, port: int, model: str, *, masking: bool) -> Proxy:
    hooks = [{"default.regexReplace": {"rule": f"/{PATTERN}/g"}}]
    config = {"provider": "openai", "api_key": "none", "custom_host": f"{model}/v1"}
    more = {"input_mutators": hooks, "output_mutators": hooks} if masking else {}
    return Proxy(
        "Portkey" + ", masking" * masking,
        [program, f"--port={port}", "--headless"],
        environment={"NODE_ENV": "production"},
        flags=["--dialect", "openai", "-H", f"x-portkey-config: {json.dumps(config | more)}"],
    )


def proxies(options: argparse.Namespace, port: int, upstream: int) -> Iterator[Proxy]:
    model = f"http://127.0.0.1:{upstream}"
    yield Proxy("handoff-gateway relay", [*GATEWAY, "relay", model, "--port", str(port)])
    if nginx := shutil.which("nginx"):
        config = NGINX.format(port=port, upstream=upstream)
        yield Proxy("nginx", [nginx, "-p", ".", "-c", "config.yaml"], config)
    for masking in (False, True):
        for rust in (False, True) if options.litellm else ():
            yield litellm(options.litellm, port, model, masking=masking, rust=rust)
        if options.portkey:
            yield portkey(options.portkey, port, model, masking=masking)


def measure(proxy: Proxy, port: int, upstream: int, flags: list[str]) -> str:
    with tempfile.TemporaryDirectory() as home, Path(home, "log").open("w+") as log:
        Path(home, "config.yaml").write_text(proxy.config)
        environment = {"HOME": home, "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}
        with subprocess.Popen(
            proxy.command, cwd=home, env=environment | proxy.environment, stdout=log, stderr=log
        ) as process:
            try:
                deadline = time.monotonic() + START_S
                while not is_listening(port):
                    if process.poll() is not None or time.monotonic() > deadline:
                        return f"did not start: {Path(log.name).read_text()[-300:]!r}"
                    time.sleep(0.2)
                command = [*GATEWAY, "bench", "proxy", f"http://127.0.0.1:{port}", "--json"]
                command += ["--upstream-port", str(upstream), *proxy.flags, *flags]
                done = subprocess.run(command, capture_output=True, text=True)
            finally:
                process.terminate()
    return done.stderr.splitlines()[-1] if done.returncode else cells(done.stdout)


def cells(report: str) -> str:
    section = json.loads(report)["suites"]["proxy"]
    rows = [
        {key: figure["value"] for key, figure in row.items()}
        for name, row in section["rows"].items()
        if name.startswith("proxy")
    ]
    times = [row.get("added_first_token") for row in rows]
    times += rows[0].get("added_p50"), rows[0].get("added_p99")
    return " | ".join(
        [
            *("-" if each is None else f"{each / 1000:.3g}" for each in times),
            *(f"{rows[0][key]:g}" for key in ("most_held", "altered")),
            " ".join([section["answer"][-1], *section["warnings"]]),
        ]
    )


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> None:
    parser = argparse.ArgumentParser(epilog="Other flags go to `bench proxy`.")
    parser.add_argument("--litellm", type=os.path.abspath, help="its `litellm` command")
    parser.add_argument("--portkey", type=os.path.abspath, help="its `gateway` command")
    options, flags = parser.parse_known_args()
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        port, upstream = a.getsockname()[1], b.getsockname()[1]
    print("| | first token, by prompt size (ms) | p50 (ms) | p99 (ms) | held | altered | leaks |")
    for proxy in proxies(options, port, upstream):
        print(f"| {proxy.name} | {measure(proxy, port, upstream, flags)} |", flush=True)


if __name__ == "__main__":
    main()
