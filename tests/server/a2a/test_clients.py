"""The clients that people use, each given only the card's address and a token."""

import os
import uuid
from contextlib import asynccontextmanager

import pytest

from tests.server.a2a.helpers import CLEAN, REDACTED, RISKY, replying
from tests.support import needs

pytestmark = pytest.mark.frameworks

os.environ["OTEL_SDK_DISABLED"] = "true"


@asynccontextmanager
async def http_client(headers):
    async with needs.module("httpx").AsyncClient(headers=headers, trust_env=False) as http:
        yield http


@asynccontextmanager
async def sdk_client(url, headers, streaming=True):
    a2a = needs.module("a2a.client")
    async with http_client(headers) as http:
        yield await a2a.create_client(url, a2a.ClientConfig(httpx_client=http, streaming=streaming))


def sdk_request(text, **configuration):
    types = needs.module("a2a.types")
    parts = [types.Part(text=text)]
    message = types.Message(message_id=uuid.uuid4().hex, role="ROLE_USER", parts=parts)
    return types.SendMessageRequest(message=message, configuration=configuration)


async def ask_sdk(url, headers, text, streaming=True):
    artifacts = {}
    async with sdk_client(url, headers, streaming) as client:
        async for response in client.send_message(sdk_request(text)):
            for artifact in response.task.artifacts:
                artifacts[artifact.artifact_id] = list(artifact.parts)
            if response.HasField("artifact_update"):
                update = response.artifact_update
                earlier = artifacts[update.artifact.artifact_id] if update.append else []
                artifacts[update.artifact.artifact_id] = [*earlier, *update.artifact.parts]
    return "".join(part.text for parts in artifacts.values() for part in parts)


async def ask_adk(url, headers, text, streaming=True):
    remote = needs.module("google.adk.agents.remote_a2a_agent")
    a2a, types = needs.module("a2a.client"), needs.module("google.genai.types")
    async with http_client(headers) as http:
        agent = remote.RemoteA2aAgent(
            "writer",
            f"{url}/.well-known/agent-card.json",
            a2a_client_factory=a2a.ClientFactory(
                a2a.ClientConfig(httpx_client=http, streaming=streaming)
            ),
        )
        runner = needs.module("google.adk.runners").InMemoryRunner(agent, app_name="app")
        place = {"app_name": "app", "user_id": "u", "session_id": "s"}
        await runner.session_service.create_session(**place)
        content = types.Content(role="user", parts=[types.Part(text=text)])
        async for event in runner.run_async(user_id="u", session_id="s", new_message=content):
            assert not event.error_message
        session = await runner.session_service.get_session(**place)
    stored = [event.content for event in session.events if event.author == "writer"]
    parts = [part for content in stored if content for part in content.parts]
    assert not any(part.inline_data for part in parts)
    return "".join(part.text or "" for part in parts)


def ag2_agent(url, headers, streaming=True):
    config = needs.module("ag2.a2a").A2AConfig(card_url=url, headers=headers, streaming=streaming)
    return needs.module("ag2").Agent("writer", config=config)


async def ask_ag2(url, headers, text, streaming=True):
    return (await ag2_agent(url, headers, streaming).ask(text)).body


@pytest.fixture
async def address(gateway):
    return f"{gateway.url}/a2a/writer", await gateway.headers("planner")


@pytest.mark.parametrize("ask", [ask_sdk, ask_adk, ask_ag2])
@pytest.mark.parametrize("streaming", [True, False], ids=["streaming", "whole"])
@pytest.mark.parametrize(
    ("text", "expected"), [(CLEAN, CLEAN), (RISKY, REDACTED)], ids=["clean", "cutover"]
)
async def test_exact_text_goes_both_ways(gateway, address, ask, streaming, text, expected):
    seen = []
    await gateway.serve("writer", replying(text, {"words": 9}, seen))
    assert await ask(*address, text, streaming) == expected
    assert [request for _, request in seen] == [expected]


async def test_sdk_gets_lists_subscribes_and_cancels(gateway, address):
    types, errors = needs.module("a2a.types"), needs.module("a2a.utils.errors")
    await gateway.token("writer")
    async with sdk_client(*address, streaming=False) as plain, sdk_client(*address) as client:
        request = sdk_request("hello", return_immediately=True)
        (task,) = [response.task async for response in plain.send_message(request)]
        assert (await client.get_task(types.GetTaskRequest(id=task.id))) == task
        assert [t.id for t in (await client.list_tasks(types.ListTasksRequest())).tasks] == [
            task.id
        ]
        responses = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
        assert (await anext(responses)).task.id == task.id
        await client.cancel_task(types.CancelTaskRequest(id=task.id))
        (last,) = [response async for response in responses]
        assert last.status_update.status.state == types.TaskState.TASK_STATE_CANCELED
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=task.id))
        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(types.GetTaskRequest(id="nothing"))


async def test_card_fits_the_official_schema(gateway):
    await gateway.token("writer")
    http = await gateway.http("planner")
    card = await (await http.get("/a2a/writer/.well-known/agent-card.json")).json()
    parse = needs.module("google.protobuf.json_format").ParseDict  # It rejects unknown fields.
    parsed = parse(card, needs.module("a2a.types").AgentCard())
    assert parsed.security_schemes["bearer"].http_auth_security_scheme.scheme == "Bearer"


async def test_ag2_raises_a_refusal_with_its_data(gateway, address):
    async def refuse(task):
        await task.refuse("scope", evidence="I only write poems")

    await gateway.serve("writer", refuse)
    with pytest.raises(needs.module("ag2.a2a.errors").A2ATaskRejectedError) as raised:
        await ask_ag2(*address, "hello")
    assert raised.value.task.status.message.parts[1].data.struct_value["kind"] == "scope"


async def test_ag2_conversation_is_one_thread(gateway, address):
    seen = []
    await gateway.serve("writer", replying("Noted.", seen=seen))
    first = await ag2_agent(*address).ask("one")
    assert (await first.ask("two")).body == "Noted."
    task, request = seen[1]
    assert (request, [turn.request for turn in task.history]) == ("two", ["one"])
