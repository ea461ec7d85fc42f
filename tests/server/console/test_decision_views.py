"""Deciding in the console, while other operators do too."""

import asyncio

from handoff_gateway import Refusal, Refused
from tests.server.console.steps import decide, expect, read_all
from tests.support.gateway import eventually
from tests.support.secrets import github_token

TOKEN = github_token()


async def dead_letter(start_gateway, **options):
    async def refuse(task):
        raise Refused(Refusal("precondition", "Damaged", "", "retryable"))

    gateway = await start_gateway(queues={"jobs": {"max_deliveries": 1}})
    await gateway.serve("worker", refuse, queue="jobs")
    planner = await gateway.agent("planner")
    return gateway, await planner.hand_off("jobs", "Job", id="h1", mode="pull", data=7, **options)


async def test_a_stale_release_does_not_release_the_reply(gateway, page, visit):
    callee, caller = await gateway.wire("writer"), await gateway.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Draft", on_risk="review")
    await callee.ask("accept", id="h1")
    for wire in (caller, callee):
        await wire.send("chunk", id="h1", text=TOKEN, reply=wire is callee)
        await wire.ask("end", id="h1", reply=wire is callee)
    await visit(gateway, "waiting")
    await page.get_by_role("button", name="Release").click()
    dialog = page.get_by_role("dialog", name="Release the request?")
    await (await gateway.http("operator")).post("/v1/handoffs/h1/release")
    await dialog.get_by_role("button", name="Release").click()
    await expect(dialog.get_by_role("alert")).to_contain_text("something else of it waits")
    await dialog.get_by_role("button", name="Back").click()
    await expect(page.get_by_role("article")).to_contain_text("Holding the reply")
    await expect(page.get_by_role("article")).to_contain_text("writer → researcher")

    await page.get_by_role("button", name="Release").click()
    await page.go_back()
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def test_a_dead_letter_is_rerouted_to_an_agent(start_gateway, page, visit):
    async def double(task):
        return 2 * task.data

    gateway, handoff = await dead_letter(start_gateway)
    await gateway.serve("backup", double)
    await visit(gateway, "handoff?id=h1")
    await page.get_by_role("button", name="Reroute").click()
    await expect(page.locator("datalist [value=backup]")).to_have_text("agent")
    await page.get_by_label("Send it to").fill("bakcup")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog")).to_contain_text("would wait in a queue of that name")
    await page.get_by_label("Send it to").fill("backup")
    await page.keyboard.press("Enter")
    assert await handoff.result() == 14
    await expect(page.locator(".heading")).to_contain_text("planner → backup")
    await visit(gateway, "handoffs?agent=jobs")
    await expect(page.locator("tbody tr")).to_contain_text("planner → backup")


async def test_a_second_retry_leads_to_the_first_ones_handoff(start_gateway, page, visit):
    gateway, _ = await dead_letter(start_gateway, timeout_s=2)
    operator = await gateway.http("operator")
    await visit(gateway, "waiting")
    await expect(page.get_by_role("article")).to_contain_text("a retry is a new handoff")
    await page.get_by_role("button", name="Retry").click()
    new_id = (await (await operator.post("/v1/handoffs/h1/retry")).json())["id"]
    await page.get_by_role("dialog").get_by_role("button", name="Retry").click()
    await page.get_by_role("dialog").get_by_role("link", name=new_id).click()
    await expect(page.locator(".heading")).to_contain_text(new_id)
    assert len((await (await operator.get("/v1/handoffs")).json())["handoffs"]) == 2


async def test_working_off_the_second_page_leads_to_the_first(gateway, page, visit):
    await gateway.serve("writer", read_all)
    caller, operator = await gateway.agent("researcher"), await gateway.http("operator")
    await asyncio.gather(
        *(caller.hand_off("writer", "Draft", stream=TOKEN, on_risk="review") for _ in range(26))
    )

    async def all_wait():
        return (
            len((await (await operator.get("/v1/handoffs?waiting=true")).json())["handoffs"]) == 26
        )

    await eventually(all_wait)
    await visit(gateway, "waiting")
    await page.get_by_role("link", name="Older").click()
    await expect(page.get_by_role("article")).to_have_count(1)
    await decide(page, "Deny")
    await expect(page.get_by_role("article")).to_have_count(25)
