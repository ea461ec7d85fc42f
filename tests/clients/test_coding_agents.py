"""The manual's recipes, with the real Codex CLI and opencode."""

import json
import os
import sys

import pytest

from tests.clients.scripted_coder import COMPOSE
from tests.support import needs
from tests.support.programs import CLIENTS, node_command
from tests.support.secrets import github_token, leaks, random_text
from tests.test_docs import blocks

PAGE = "docs/coding-agents.md"
GITHUB = github_token()
OPENAI, DATABASE, MAIL, STRIPE = (random_text(40, seed) for seed in range(5, 9))
KEY_LINES = [random_text(64, seed) for seed in (11, 12, 13)]
ENV = f"""\
PORT=3000
GITHUB_TOKEN={GITHUB}
OPENAI_API_KEY=sk-proj-{OPENAI}
DATABASE_URL=postgres://app:{DATABASE}@db/main
SMTP_PASSWORD='{MAIL}$x"y\\z'
"""
APP = f"stripe: sk_live_{STRIPE}\ndebug: false\n"
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----", ""])
CODEX = "codex exec --skip-git-repo-check --sandbox workspace-write"
COMMANDS = {
    "Codex": f"{CODEX} --model gpt-5.5",
    "CodexScripts": CODEX,
    "Opencode": "opencode run --model anthropic/claude-sonnet-4-5",
}


@pytest.mark.parametrize("script", COMMANDS)
async def test_an_agent_keeps_the_files_whole_and_the_keys_at_home(sandbox, tmp_path, script):
    files = {".env": ENV, "app.yml": APP, "key.pem": PEM, "opencode.json": blocks(PAGE, "json")[0]}
    for name, text in files.items():
        (sandbox.work / name).write_text(text)
    config = sandbox.home / ".codex" / "config.toml"
    config.write_text(blocks(PAGE, "toml")[0] + config.read_text())
    program, *arguments = COMMANDS[script].split()
    environment = {
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "made-up"),
        "OPENCODE_PERMISSION": json.dumps({"read": "allow"}),  # It would ask before reading .env.
        "PYTHONPATH": os.pathsep.join([str(CLIENTS.parents[1]), *sys.path]),
    }

    output = await sandbox.run(
        *(
            needs.program("unshare"),
            "--net",
            *["--map-current-user", "--keep-caps"] * bool(os.getuid()),
        ),
        *(sys.executable, CLIENTS / "scripted_coder.py", script, tmp_path / "requests"),
        *(node_command(program), *arguments, "Do the tasks."),
        env=environment,
    )

    expected = {
        ".env": ENV.replace("PORT=3000", "PORT=8080"),
        "app.yml": APP.replace("debug: false", "debug: true"),
        "used.txt": GITHUB.removeprefix("ghp_"),
        "compose.yaml": COMPOSE,
        "copy.pem": PEM,
    }
    written = {it.name: it.read_text() for it in sandbox.work.iterdir() if it.name in expected}
    assert written == expected, output
    requests = (tmp_path / "requests").read_text()
    assert "Not run. This call" in requests
    for secret in (GITHUB, OPENAI, DATABASE, MAIL, STRIPE, *KEY_LINES):
        assert not leaks(secret, requests)
