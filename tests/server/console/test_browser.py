"""The console in real Chromium, against a real gateway."""

import asyncio
import re

from handoff_gateway import Refusal, Refused
from tests.server.console.steps import decide, expect, read_all
from tests.support.secrets import github_token, leaks

TOKEN = github_token()
MARKUP = '<img src=x onerror="window.owned=1"><script>window.owned=1</script><b id=injected>hi</b>'


async def test_signing_in_and_out(gateway, page):
    await page.goto(f"{gateway.url}/console/")
    for token, problem in (("wrong ☃", "not know"), (await gateway.token("writer"), "an agent's")):
        await page.get_by_label("Operator token").fill(token)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text(problem)
    await page.get_by_label("Operator token").fill(gateway.operator_token)
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("No handoffs yet")).to_be_visible()
    await page.reload()
    await page.get_by_role("button", name="Sign out").click()
    await page.reload()
    await expect(page.get_by_label("Operator token")).to_be_visible()

    await page.goto(f"{gateway.url}/console#token={gateway.operator_token}")
    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert page.url == f"{gateway.url}/console"


async def test_watching_a_cutover_live(gateway, page, visit):
    await gateway.serve("writer", read_all)
    handoff = await (await gateway.agent("researcher")).hand_off("writer", "Draft the post")
    await visit(gateway)
    await page.get_by_role("link", name="Draft the post").click()
    request = page.get_by_role("region", name="Request")

    await handoff.send("Log in ")
    await expect(request.locator("pre")).to_have_text("Log in")
    await handoff.send(f"with {TOKEN[:12]}")
    await expect(request.locator("pre")).to_have_text("Log in with ghp_")
    await handoff.send(f"{TOKEN[12:]} today")
    await expect(request.locator(".cutover")).to_contain_text("Cutover: github-token")
    await expect(request).not_to_contain_text("today")

    await handoff.end()
    await expect(request.locator(".rest")).to_have_text("[REDACTED:github-token] today")
    await expect(request.locator("mark")).to_have_text("[REDACTED:github-token]")
    await expect(request).to_contain_text(f"scanned with rule set {gateway.core.redactor.version}")
    await expect(page.get_by_role("region", name="Timeline")).to_contain_text("Cut over by github")
    await expect(page.get_by_role("region", name="Outcome")).to_contain_text("completed")
    assert not leaks(TOKEN[4:], await page.content())

    await visit(gateway)
    await expect(page.get_by_role("region", name="Findings by rule")).to_contain_text(
        "github-token"
    )


async def test_releasing_and_denying_reviews(gateway, page, visit):
    await gateway.serve("writer", read_all)
    caller = await gateway.agent("researcher")
    text = [f"Use {TOKEN} now"]
    handoff = await caller.hand_off("writer", "Draft", stream=text, on_risk="review")
    await visit(gateway, "waiting")
    await expect(page.get_by_role("article")).to_contain_text("github-token")
    await decide(page, "Release")
    assert await handoff.result() == "Use ghp_[REDACTED:github-token] now"
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()

    handoff = await caller.hand_off("writer", "Again", id="h2", stream=text, on_risk="review")
    await expect(page.get_by_role("article")).to_contain_text("Again")
    # The reviewer is shown what a release would deliver, whatever the sender has written since.
    await caller.board.put("output/researcher/h2", {"rest": "something harmless"})
    await visit(gateway, "handoff?id=h2")
    await expect(page.get_by_role("region", name="Request")).to_contain_text("now")
    await decide(page, "Deny")
    await expect(page.get_by_role("region", name="Outcome")).to_contain_text("denied")


async def test_retrying_and_rerouting_an_escalation(gateway, page, visit):
    async def refuse(task):
        raise Refused(Refusal("policy", f"Frozen, try {task.attempt}", "", "escalation"))

    await gateway.serve("deployer", refuse)
    await gateway.serve("backup", read_all)
    handoff = await (await gateway.agent("planner")).hand_off("deployer", "Ship", stream=["2.4"])
    await visit(gateway, "waiting")
    await decide(page, "Retry")
    await expect(page.get_by_role("article")).to_contain_text("Frozen, try 2")

    await page.get_by_role("button", name="Reroute").click()
    await page.get_by_label("Send it to").fill("not a name")
    for problem in ("Nothing known is named", "must be"):
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(problem)
    await page.get_by_label("Send it to").fill("backup")
    await page.keyboard.press("Enter")
    assert await handoff.result() == "2.4"


async def test_markup_is_shown_as_text_in_every_view_and_fits_a_phone(gateway, page, visit):
    async def answer(task):
        await read_all(task)
        await task.hand_off("researcher", MARKUP, data={})
        if task.id == "stuck":
            raise Refused(Refusal("policy", MARKUP, {"href": MARKUP}, "escalation"))
        await task.reply([MARKUP])
        return {"onclick": MARKUP}

    callee, caller = await gateway.serve("writer", answer), await gateway.agent("researcher")
    await callee.register(description=MARKUP)
    await caller.board.put("output/researcher/note", {MARKUP: 2**63 - 1})
    await caller.hand_off("writer", MARKUP, id="stuck", stream=[MARKUP])
    await caller.run_subtask("writer", MARKUP, id="h1", stream=[MARKUP], facts=MARKUP, todo=MARKUP)

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    await page.set_viewport_size({"width": 360, "height": 740})
    # With how many times the text is on each.
    views = {
        "overview": 4,
        "handoff?id=h1": 8,
        "handoffs": 4,
        "waiting": 3,
        "agents": 1,
        "entry?key=output/researcher/note": 1,
    }
    for view, times in views.items():
        await visit(gateway, view)
        shown = re.compile(f"(<b id=injected>hi<.b>.*){{{times}}}", re.S)
        await expect(page.get_by_role("main")).to_contain_text(shown)
        assert await page.locator("main :is(img, script, #injected, [onclick])").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, view
    await expect(page.get_by_role("main")).to_contain_text(str(2**63 - 1))
    assert await page.evaluate("window.owned") is None
    assert all(url.startswith(gateway.url) for url in requests)


async def test_filtering_paging_and_opening_by_keyboard(gateway, page, visit):
    planner, critic = await gateway.agent("planner"), await gateway.agent("critic")
    await critic.hand_off("writer", "The oldest", data={})
    await asyncio.gather(*(planner.hand_off("writer", f"Task {n}", data={}) for n in range(55)))
    await visit(gateway)
    await page.keyboard.press("3")
    rows = page.locator("tbody tr")
    await expect(rows).to_have_count(50)
    await page.get_by_role("link", name="Older").click()
    await expect(rows).to_have_count(6)

    await page.keyboard.press("/")
    await page.keyboard.type("critic\n")
    await expect(rows).to_have_count(1)
    for key in ("Escape", "j", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("heading", name="The oldest")).to_be_visible()
    await decide(page, "Cancel handoff")
    await expect(page.get_by_role("region", name="Outcome")).to_contain_text("cancelled")

    await visit(gateway, "audit?agent=critic")
    await expect(rows.filter(has_text="push to writer")).to_have_count(1)


async def test_the_blackboard_shows_versions_and_readers(start_gateway, page, visit):
    grants = {"planner": {"write": ["plans/*"]}, "writer": {"read": ["plans/*"]}}
    gateway = await start_gateway(agents=grants)
    planner, writer = await gateway.agent("planner"), await gateway.agent("writer")
    for draft in ("first draft", "second draft"):
        await planner.board.put("plans/launch", draft)
    await writer.board.get("plans/launch")
    await visit(gateway, "board")
    await page.get_by_role("link", name="plans/", exact=True).click()
    await page.get_by_role("link", name="plans/launch").click()
    await expect(page.get_by_role("region", name="Version 2")).to_contain_text("second draft")
    await expect(page.locator("tr", has_text="writer")).to_contain_text(re.compile("read.*v2"))
    await page.get_by_role("link", name="v1").click()
    await expect(page.get_by_role("region", name="Version 1")).to_contain_text("first draft")


async def test_the_playground_follows_what_is_typed(gateway, page, visit):
    await visit(gateway, "playground")
    received = page.locator(".transcript")
    await expect(received).to_contain_text("Cutover: github-token")
    await page.get_by_label("At a finding").select_option("redact")
    await page.get_by_label("Chunk size").fill("1")
    await page.get_by_label("Text to send").fill(f"雪 🦊 {TOKEN} <b>now</b>")
    await expect(received).to_have_text("雪 🦊 ghp_[REDACTED:github-token] <b>now</b>")
    await page.get_by_label("Text to send").fill("word " * 4001)
    await expect(page.get_by_text("takes up to 20,000 characters")).to_be_visible()
    await expect(received).to_have_text("")


async def test_next_row_goes_on_from_a_rows_button(gateway, page, visit):
    researcher = await gateway.agent("researcher")
    for summary in ("First", "Second"):
        await researcher.hand_off("writer", summary, stream=TOKEN, on_risk="review")
    await visit(gateway, "waiting")
    await expect(page.get_by_role("article")).to_have_count(2)
    await page.get_by_role("button", name="Deny").first.focus()
    await page.keyboard.press("j")
    await expect(page.get_by_role("link", name="First")).to_be_focused()


async def test_an_outage_is_reported_and_a_stream_goes_on_after_it(start_gateway, page, visit):
    gateway = await start_gateway(telemetry={"metrics": False})
    await gateway.token("writer")
    handoff = await (await gateway.agent("researcher")).hand_off("writer", "Draft", id="h1")
    await visit(gateway)
    await expect(page.get_by_text("Metrics are off")).to_be_visible()
    await visit(gateway, "handoff?id=missing")
    await expect(page.get_by_text("No such handoff")).to_be_visible()

    await visit(gateway, "handoff?id=h1")
    await handoff.send("before, ")
    await expect(page.locator(".transcript pre")).to_have_text("before,")
    await gateway.stop()
    await expect(page.get_by_role("alert")).to_contain_text("does not answer")
    await gateway.start()
    await handoff.send("and after")
    await expect(page.locator(".transcript pre")).to_have_text("before, and after")
    await expect(page.get_by_role("alert")).to_be_hidden()
