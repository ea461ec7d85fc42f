"""A callee's question is `input-required`, and the next message on the task answers it."""

import pytest

from tests.server.a2a.helpers import KEY, Client, message, text_of
from tests.server.a2a.test_clients import sdk_client, sdk_request
from tests.support import needs
from tests.support.secrets import GITHUB_MARKER


async def deploy(task):
    what = await task.hear()
    await task.say("One moment.")
    region = await task.ask(f"Which region for {KEY} then?")
    size = await task.ask("Which size?")
    await task.say(f"{what} in {region}, {size}")


QUESTIONS = [f"One moment.\nWhich region for {GITHUB_MARKER} then?", "Which size?"]


async def test_questions_are_answered_on_any_node(pair):
    await pair.far.serve("writer", deploy)
    near, far = [Client(await node.http("researcher")) for node in pair]
    task = await near.send("Deploy")
    for question, answer, client in zip(QUESTIONS, ["eu", "small"], [far, near], strict=True):
        assert task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
        assert task["status"]["message"]["parts"] == [{"text": question}]
        assert (await client.call("GetTask", {"id": task["id"]}))["result"] == task
        task = await client.send(answer, taskId=task["id"])
    assert (task["status"]["state"], text_of(task)) == (
        "TASK_STATE_COMPLETED",
        "Deploy in eu, small",
    )
    assert (await near.call("SendMessage", message("x", taskId=task["id"])))["error"][
        "code"
    ] == -32004


@pytest.mark.frameworks
@pytest.mark.parametrize("streaming", [True, False])
async def test_the_official_client_answers(gateway, streaming):
    states = needs.module("a2a.types").TaskState
    await gateway.serve("writer", deploy)
    url, headers = f"{gateway.url}/a2a/writer", await gateway.headers("researcher")
    task_id, statuses, artifact = "", [], ""
    async with sdk_client(url, headers, streaming) as client:
        for text in ("Deploy", "eu", "small"):
            request = sdk_request(text)
            request.message.task_id = task_id
            async for response in client.send_message(request):
                task_id = task_id or response.task.id
                for each in (*response.task.artifacts, response.artifact_update.artifact):
                    artifact = each.parts[0].text if each.parts else artifact
            statuses.append((response.status_update if streaming else response.task).status)
    asks, done = states.TASK_STATE_INPUT_REQUIRED, states.TASK_STATE_COMPLETED
    assert [status.state for status in statuses] == [asks, asks, done]
    assert [status.message.parts[0].text for status in statuses[:2]] == QUESTIONS
    assert artifact == "Deploy in eu, small"
