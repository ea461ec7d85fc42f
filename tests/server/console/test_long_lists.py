"""Nothing is out of reach or unreadable, however much there is."""

import asyncio
import re
from datetime import datetime

from tests.server.console.steps import expect
from tests.support.secrets import github_token


async def test_every_record_folder_and_subtask_can_be_reached(gateway, page, visit):
    caller, lead = await gateway.wire("planner"), await gateway.wire("lead")
    await caller.ask("open", id="root", to="lead", summary="Whole")
    await lead.ask("accept", id="root")
    await caller.send("chunk", id="root", text=github_token())
    await caller.ask("end", id="root")
    for number in range(110):
        await lead.send("get", key="output/planner/root")
        await lead.send("open", id=f"part{number}", to="writer", summary="Part", parent="root")
    await lead.ask("open", id="last", to="writer", summary="The broken one", parent="root")
    await lead.ask("fail", id="last", message="Broken")
    http = await gateway.http("operator")
    keys = [f"{number:02}{rest}" for number in range(45) for rest in ("", "/key")]
    await asyncio.gather(*(http.put(f"/v1/board/{key}", json=1) for key in keys))

    await visit(gateway, "handoff?id=root")
    timeline = page.get_by_role("region", name="Timeline")
    await expect(timeline).to_contain_text(re.compile(r"Cut over.*read an entry \(110 times\)"))
    subtasks = page.get_by_role("region", name="Sub-tasks")
    await expect(subtasks.get_by_role("link").nth(1)).to_contain_text("offered")
    await subtasks.get_by_role("link", name="and 11 more").click()
    await page.get_by_label("State").select_option("failed")
    await expect(page.locator("tbody tr")).to_have_text([re.compile("The broken one")])

    await visit(gateway, "entry?key=output/planner/root")
    for _ in range(2):
        address = page.url
        await page.get_by_role("link", name="Older").click()
        assert page.url != address
    await expect(page.locator("tbody tr").last).to_contain_text("write")

    await visit(gateway, "board")
    await page.get_by_role("link", name="More folders").click()
    folders = [f"{number}/" for number in range(40, 45)]
    await expect(page.locator(".folders .tag")).to_have_text([*folders, "output/"])


async def test_what_is_missing_says_so_and_leads_on(gateway, page, visit):
    http = await gateway.http("operator")
    await http.put("/v1/board/plan", json=1)
    await http.delete("/v1/board/plan")
    await visit(gateway, "entry?key=plan")
    await expect(page.get_by_text("Not on the blackboard")).to_be_visible()
    await expect(page.locator("tbody tr").first).to_contain_text("delete")

    await visit(gateway, "handoff?id=h1")
    await expect(page.get_by_text("No such handoff")).to_be_visible()
    handoff = await (await gateway.agent("researcher")).hand_off("writer", "Draft", id="h1")
    await handoff.send("At last ")
    await expect(page.get_by_role("region", name="Request")).to_contain_text("At last")
    await handoff.cancel()
    await visit(gateway)
    await expect(page.get_by_role("link", name=re.compile(r"^Cancelled\s*1$"))).to_be_visible()


async def test_the_audit_trail_by_time_and_by_keyboard(gateway, page, visit):
    http = await gateway.http("operator")
    await http.put("/v1/board/plan", json=1)
    (record,) = (await (await http.get("/v1/audit?key=plan")).json())["records"]
    minute = datetime.fromtimestamp(record["time"]).isoformat(timespec="minutes")
    await visit(gateway, f"audit?key=plan&since={minute}&until={minute}")
    await expect(page.locator("tbody tr")).to_have_count(1)

    await visit(gateway, "audit?since=2020-03-04T10:00")
    field = page.get_by_label("From")
    await field.focus()
    for key in (*["Tab"] * 4, "1", "5"):
        await page.keyboard.press(key)
    await expect(field).to_have_value("2020-03-04T10:15")
    assert page.url.endswith("10:00")

    await (await gateway.agent("researcher")).hand_off("writer", "Draft")
    await visit(gateway, "audit")
    rows = page.locator("tbody tr")
    await expect(rows).to_have_count(4)  # With the two tokens that were issued.
    await page.keyboard.press("Escape")  # The filter has kept the focus.
    for key, focused in (
        ("j", rows.first.locator("a")),
        ("j", rows.nth(1)),
        ("k", rows.first.locator("a")),
    ):
        await page.keyboard.press(key)
        await expect(focused).to_be_focused()


async def test_long_names_leave_room_for_each_other_and_have_a_tooltip(gateway, page, visit):
    sender, long_id = "quarterly-report-coordinator-eu", "h" * 64
    await (await gateway.agent(sender)).hand_off("writer", "Draft", id=long_id)
    for view, whole in (("audit", long_id), ("handoffs", sender)):
        await visit(gateway, view)
        row = page.locator("tbody tr", has_text=whole)
        await expect(page.locator("th", has_text="Route")).to_have_count(int(view == "handoffs"))
        await row.hover()
        await expect(row).to_have_attribute("title", re.compile(whole))
    receiver = row.locator(".route > :last-child")
    await expect(receiver).to_be_in_viewport(ratio=1)
    assert await receiver.evaluate("name => name.scrollWidth <= name.clientWidth")
