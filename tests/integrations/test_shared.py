"""What needs no framework."""

import copy
import dataclasses
import re
import subprocess
import sys
import textwrap
from collections import namedtuple
from pathlib import Path

import pytest

from handoff_gateway.integrations._shared import Message, Remote, Scrubber
from handoff_gateway.integrations._split_secrets import join_parts
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

ROOT = Path(__file__).parents[2]
KEY = github_token()
PACKAGES = {"openai-agents": "agents", "adk": "google", "langgraph": "langgraph", "ag2": "ag2"}


@pytest.mark.parametrize(("extra", "package"), PACKAGES.items())
def test_a_missing_framework_names_the_install_command(extra, package):
    # Hidden as well, so that this holds where it is installed.
    hide = f"import sys; sys.modules[{package!r}] = sys.modules['langchain_core'] = None"
    code = f"{hide}; import handoff_gateway.integrations.{extra.replace('-', '_')}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].endswith(f"pip install 'handoff-gateway[{extra}]'")


@pytest.mark.parametrize("extra", PACKAGES)
def test_the_manual_s_code_is_from_the_examples(extra):
    page = (ROOT / "docs" / "frameworks" / "README.md").read_text()
    title = re.search(rf"^\| \[(.*?)\]\S+ \| `{extra}`", page, re.MULTILINE)[1]
    section = page.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    example = (ROOT / "examples" / "frameworks" / f"with_{extra.replace('-', '_')}.py").read_text()
    (block,) = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    assert textwrap.indent(block, "    ") in example


@dataclasses.dataclass(frozen=True, slots=True)
class Note:
    text: str
    client: object = None


def test_a_copy_keeps_each_type_and_the_original_is_untouched():
    pair, client = namedtuple("Pair", "a b"), Scrubber

    def value(key):
        return {1: [Note(key, client)], "1": pair(key.encode(), 0.5), key: {key}, "b": b"\xff"}

    original = value(KEY)
    clean = Scrubber({})(original)
    assert clean == value(GITHUB_MARKER)
    assert isinstance(clean["1"], pair)
    assert original == value(KEY)


def test_what_is_clean_is_not_copied():
    value = [Note("Hello"), {"max_tokens": 4096}]
    assert Scrubber({})(value) is value
    assert Scrubber({})([value, KEY])[0] is value


def test_a_value_is_redacted_before_the_place_that_gives_it_away():
    password = random_text(24)
    assert password not in str(Scrubber({})([f"try {password}", {"password": password}]))


def said(role, text):
    return {"role": role, "content": text}


SPLITS = {
    "parts": lambda a, b: [said("user", [{"type": "text", "text": it} for it in (a, b)])],
    "bare parts": lambda a, b: [said("user", [a, b])],
    "a reply that goes on": lambda a, b: [said("ai", a), said("user", "Go on."), said("ai", b)],
    "pages from a tool": lambda a, b: [{"output": a}, {"arguments": "{}"}, {"output": b}],
    "pages held twice": lambda a, b: [{"result": text} for text in (a, a, b, b)],
}


@pytest.mark.parametrize("history", SPLITS.values(), ids=SPLITS)
def test_a_key_that_lies_across_two_texts_is_redacted(history):
    for cut in range(1, 24):
        clean = str(Scrubber({})(history(f"Use {KEY[:cut]}", f"{KEY[cut:]} now.")))
        assert not leaks(KEY, clean), cut
        assert "Use g" in clean
        assert " now." in clean


def test_a_declared_secret_is_redacted_across_parts_and_none_is_left_empty():
    clean = Scrubber({"secrets": ["plum-otter-7391"]})(said("user", ["plum-", "otter", "-7391"]))
    assert all(part.startswith("[REDACTED:") for part in clean["content"])


def test_a_message_after_one_that_ends_in_a_key_keeps_its_first_word():
    history = [said("user", KEY), said("user", "Deployment failed."), said("ai", "build42 did.")]
    assert Scrubber({})(history) == [said("user", GITHUB_MARKER), *history[1:]]


def test_parts_become_lines_and_a_whole_key_is_left_for_the_gateway_to_find():
    assert join_parts(["Use " + KEY[:9], KEY[9:] + " now."]) == f"Use {GITHUB_MARKER}\n now."
    assert join_parts([f"Use {KEY}.", "2030 is near."]) == f"Use {KEY}.\n2030 is near."


async def test_a_transcript_does_not_hide_a_key_that_was_cut(gateway):
    async def echo(task):
        await task.reply(task.text())

    await gateway.serve("writer", echo)
    remote = Remote(await gateway.agent("triage"), "writer", {})
    history = [Message("ai", KEY[:9]), Message("user", "Go on."), Message("ai", f"{KEY[9:]}!")]
    heard = "".join([text async for text in remote.ask(history)])
    assert heard == f"ai: {GITHUB_MARKER}\n\nuser: Go on.\n\nai: !"


def test_declared_secrets_are_redacted():
    assert "otter" not in Scrubber({"secrets": ["plum-otter-7391"]})("It is plum-otter-7391.")


def test_encrypted_reasoning_passes_and_logprobs_do_not():
    sealed = {"type": "reasoning", "encrypted_content": f"{random_text(400)}-{KEY}"}
    spelled = {"text": KEY, "logprobs": [{"token": KEY[at : at + 3]} for at in range(0, 40, 3)]}
    clean = Scrubber({})([copy.copy(sealed), spelled])
    assert clean == [sealed, {"text": GITHUB_MARKER, "logprobs": []}]


def test_a_value_that_holds_itself_is_refused():
    loop = [KEY]
    loop.append(loop)
    with pytest.raises(ValueError, match="holds itself"):
        Scrubber({})(loop)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"trusted": "triage"}, "one string"),
        ({"secret": []}, "no option"),
        ({"secrets": ["a"]}, "6"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        Scrubber(options)


async def test_what_remote_cannot_use_is_refused_before_any_run(gateway):
    agent = await gateway.agent("triage")
    for connection, options, complaint in (
        (gateway.url, {}, "async `handoff_gateway.connect`"),
        (agent, {"timeout": 5}, "no option 'timeout'"),
        (agent, {"id": "h1"}, "no option 'id'"),
        (agent, {"mode": "stream"}, "sends its request whole"),
    ):
        with pytest.raises((TypeError, ValueError), match=complaint):
            Remote(connection, "writer", options)


@pytest.mark.parametrize(
    "holding",
    [
        lambda value: {"pageToken": value},
        lambda value: {"parts": [{"thoughtSignature": f"{random_text(400, seed=2)}.{value}"}]},
        lambda value: {"url": f"data:image/png;base64,{value}"},
    ],
)
def test_a_declared_secret_is_hidden_in_an_opaque_field(holding):
    secret, other = random_text(24, seed=5), random_text(24, seed=6)
    scrub = Scrubber({"secrets": [secret]})
    assert scrub(holding(secret)) == holding("[REDACTED:declared]")
    assert scrub(holding(other)) == holding(other)
