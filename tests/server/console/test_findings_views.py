"""Which credential leaked, as the console shows it. No page may hold a value."""

import re

import pytest

from tests.server.console.steps import decide, expect, fits_a_phone, read_all
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

TOKEN = github_token()
VALUE = random_text(24, seed=3)
REACHED = "reached the receiver"


@pytest.mark.parametrize("ending", ["end", "fail"])
async def test_exactly_the_value_that_got_out_is_marked(gateway, page, visit, ending):
    callee, caller = await gateway.wire("writer"), await gateway.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Draft", on_risk="redact")
    await callee.ask("accept", id="h1")
    await visit(gateway, "handoff?id=h1")
    request = page.get_by_role("region", name="Request")
    await caller.send("chunk", id="h1", text=f"[REDACTED: {TOKEN} or {VALUE} first. ")
    await expect(request).to_contain_text(VALUE)
    await caller.send("chunk", id="h1", text=f'It is password="{VALUE}" too. ')
    await caller.ask(ending, id="h1", **{"message": "Stop"} if ending == "fail" else {})

    marks = [re.compile(text) for text in (r"github-token]$", f"]{REACHED}$", r"]$")]
    for _ in ("left open", "opened afresh"):
        await expect(request.locator("mark")).to_have_text(marks)
        await expect(page.get_by_role("region", name="Findings")).to_contain_text("exposed")
        assert not leaks(VALUE, await page.content())
        await page.reload()
    await visit(gateway, "handoffs")
    await expect(page.locator("tbody tr")).to_contain_text(REACHED)

    await visit(gateway)
    attention = page.get_by_role("region", name="Needs attention")
    await attention.get_by_role("link", name="from researcher reached writer").click()
    await expect(page.get_by_role("main")).to_contain_text("It reached writer in the clear")
    assert not leaks(VALUE, await page.content())
    assert await fits_a_phone(page)
    await page.get_by_role("link", name="request of h1").first.click()
    await expect(page.get_by_role("heading", name="Draft")).to_be_visible()


async def test_text_that_nobody_read_leaves_the_page_unmarked(gateway, page, visit):
    handoff = await (await gateway.agent("researcher")).hand_off("writer", "Draft", id="h1")
    await visit(gateway, "handoff?id=h1")
    request = page.get_by_role("region", name="Request")
    await handoff.send(f"Try {VALUE} first. ")
    await expect(request).to_contain_text(VALUE)
    await handoff.send(f"It is in DB_PASSWORD={VALUE} too.")
    await handoff.end()
    await expect(request).to_contain_text(re.compile(r"Try \[REDACTED:[\w-]+] first"))
    assert not leaks(VALUE, await page.content())


async def test_a_later_revision_moves_the_marks_and_reaches_the_rest(gateway, page, visit):
    early, late = random_text(24, seed=5), random_text(24, seed=6)
    callee, caller = await gateway.wire("writer"), await gateway.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Draft")
    await callee.ask("accept", id="h1")
    text = f'A {early} B [REDACTED:quoted] C {VALUE} D password="{VALUE}" E {late} F'
    await caller.send("chunk", id="h1", text=text)
    await caller.ask("end", id="h1")
    await visit(gateway, "handoff?id=h1")
    request = page.get_by_role("region", name="Request")
    await expect(request).to_contain_text(re.compile(f"{early}.*{REACHED}.*{late}"))

    await callee.ask("complete", id="h1", result=f'password="{early}" password="{late}"')
    marks = [re.compile(f"]{REACHED * got_out}$") for got_out in (1, 0, 1, 0, 1)]
    await expect(request.locator("mark")).to_have_text(marks)
    content = await page.content()
    assert not any(leaks(value, content) for value in (early, VALUE, late))


async def test_a_credential_is_one_row_and_can_be_allowed_and_hidden_again(gateway, page, visit):
    await gateway.serve("writer", read_all)
    researcher, planner = await gateway.agent("researcher"), await gateway.agent("planner")

    async def received():
        handoff = await researcher.hand_off("writer", "Draft", stream=TOKEN, on_risk="redact")
        return await handoff.result()

    assert await received() == GITHUB_MARKER
    await planner.board.put("output/planner/note", [TOKEN, github_token(seed=1)])
    await visit(gateway, "findings")
    rows = page.locator("tbody tr")
    await expect(rows).to_have_count(2)
    assert await fits_a_phone(page)
    await page.get_by_label("Agent").fill("writer")
    await page.keyboard.press("Enter")
    await expect(rows).to_have_text([re.compile("stopped.*github-token.*researcher, planner")])

    await decide(page, "Allow")
    await expect(page.get_by_role("region", name="Allowed")).to_contain_text("github-token")
    assert await received() == TOKEN
    await decide(page, "Undo")
    await expect(page.get_by_role("region", name="Allowed")).to_be_hidden()
    assert await received() == GITHUB_MARKER

    await page.get_by_label("Exposure").select_option("true")
    await expect(page.get_by_text("No finding matches")).to_be_visible()
    await page.get_by_role("button", name="Look up").click()
    await page.get_by_role("textbox", name="Credential").fill(TOKEN)
    await page.get_by_role("dialog").get_by_role("button", name="Look up").click()
    await page.get_by_role("link", name="value of output/planner/note").click()
    await expect(page.get_by_role("region", name="Version 1")).to_contain_text(GITHUB_MARKER)
    assert not leaks(TOKEN[4:], await page.content())


async def test_the_playground_marks_what_got_out_and_keeps_no_stale_result(gateway, page, visit):
    azure_key = f"{random_text(52, seed=4)}JQQJ99{random_text(26, seed=5)}"
    await visit(gateway, "playground")
    received = page.get_by_role("region", name="What the receiver gets")
    for text, value, after in (
        (f"Use {azure_key} now", azure_key, "now"),
        (f'Try {VALUE} as in password="{VALUE}" ', VALUE, "as in"),
    ):
        await page.get_by_label("Text to send").fill(text)
        await expect(received).to_contain_text(f"{REACHED} {after}")
        await expect(received.locator("mark.exposed")).to_have_count(1)
        assert not leaks(value, await received.inner_html())
    for size in ("", "0", "2.5"):
        await page.get_by_label("Chunk size").fill("3")
        await expect(received).to_contain_text("findings")
        await page.get_by_label("Chunk size").fill(size)
        await expect(received).to_have_text(re.compile(r"gets\s*The chunk size is a whole[^.]*.$"))


async def test_a_conversation_is_a_chat(gateway, page, visit):
    callee, caller = await gateway.wire("writer"), await gateway.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Pair", conversation=True)
    await callee.ask("accept", id="h1", conversation=True)
    await visit(gateway, "handoff?id=h1")

    async def say(wire, text, **ending):
        await wire.send("chunk", id="h1", text=text, reply=wire is callee)
        await wire.ask("end", id="h1", more=True, reply=wire is callee, **ending)

    await say(caller, "Deploy it.")
    await say(callee, "First, a long", interrupted=True)
    await say(caller, f"Use {TOKEN} now")
    await callee.send("chunk", id="h1", text="On it. ", reply=True)
    turns = [
        r"^researcherturn 1Deploy it\.$",
        r"^writerturn 1interruptedFirst, a long$",
        r"^researcherturn 2Use ghp_Cutover: github-token.*\[REDACTED:github-token] now",
        r"^writerturn 2streamingOn it\.",
    ]
    for _ in ("live", "replayed"):
        await expect(page.locator(".chat > :visible")).to_have_text([*map(re.compile, turns)])
        assert not leaks(TOKEN[4:], await page.content())
        assert await fits_a_phone(page)
        await page.reload()
