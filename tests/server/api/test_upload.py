import asyncio

from tests.server.api.clients import accepted
from tests.support import needs
from tests.support.gateway import text_of
from tests.support.secrets import GITHUB_MARKER, github_token

REQUEST = "/v1/handoffs/h1/request"


async def unfinished(first):
    yield first
    await asyncio.Event().wait()


async def test_curl_streams_its_standard_input(pair):
    curl = needs.program("curl")
    _, callee = await accepted(*pair, on_risk="redact")
    events, key = await callee.events(), github_token().encode()
    token, pipe = await pair.near.token("researcher"), asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(curl, "-sS", "--noproxy", "*", "--oauth2-bearer", token),
        *("-T", "-", pair.near.url + REQUEST),
        stdin=pipe,
        stdout=pipe,
    )
    process.stdin.write(b"caf\xc3")
    await events.expect("chunk", text="caf")
    process.stdin.write(b"\xa9 " + key[:12])
    await events.expect("chunk", text="é ghp_")
    assert (await process.communicate(key[12:] + b" end"))[0] == b'{"type":"ok"}'
    await events.until("end")
    assert text_of(events.frames) == f"café {GITHUB_MARKER} end"


async def test_a_reply_is_uploaded_channel_by_channel(pair):
    caller, callee = await accepted(*pair)
    await callee.call("PUT", "/v1/handoffs/h1/reply?channel=plan", data="Think")
    await callee.call("PUT", "/v1/handoffs/h1/reply", data="Answer")
    frames = await (await caller.events()).until("end", pointer="output/writer/h1/reply")
    assert (text_of(frames, "plan"), text_of(frames)) == ("Think", "Answer")


async def test_an_upload_that_is_cut_off_fails_the_handoff_and_is_not_sealed(pair):
    caller, callee = await accepted(*pair)
    events = await callee.events()
    upload = asyncio.create_task(caller.call("PUT", REQUEST, data=unfinished(b"half of ")))
    await events.expect("chunk")
    upload.cancel()
    outcome = await events.expect("outcome", state="failed")
    assert outcome["error"] == {"code": "caller_failed", "message": "the upload was cut off"}


async def test_an_idle_upload_ends_with_its_handoff(pair):
    caller, callee = await accepted(*pair)
    upload = asyncio.create_task(caller.call("PUT", REQUEST, 409, data=unfinished(b"some ")))
    await (await callee.events()).expect("chunk")
    await callee.do("refuse", refusal={"kind": "scope"})
    assert "refused" in (await upload)["message"]


async def test_an_upload_that_a_restart_stops_can_be_sent_again(gateway):
    caller, callee = await accepted(gateway, gateway)
    upload = asyncio.create_task(caller.call("PUT", REQUEST, 503, data=unfinished(b"one ")))
    await (await callee.events()).expect("chunk")
    await gateway.restart()
    assert (await upload)["code"] == "draining"
    await caller.open(200)
    await caller.call("PUT", REQUEST, data="one two")
    assert text_of(await (await callee.events()).until("end")) == "one two"


async def test_bytes_that_are_not_text_are_refused(gateway):
    caller, _ = await accepted(gateway, gateway)
    assert "UTF-8" in (await caller.call("PUT", REQUEST, 400, data=b"password=\xff"))["message"]
    assert (await caller.call("PUT", REQUEST, 409, data="value"))["code"] == "resume_required"
