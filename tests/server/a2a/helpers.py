"""Raw JSON-RPC, and a callee that replies in small pieces."""

import json
import uuid

from tests.support.secrets import GITHUB_MARKER, github_token

KEY = github_token(7)
CLEAN = "Dear 世界,\n\n  two  spaces, a tab\t, an emoji 🙂 and a last line.\n"
RISKY = f"Log in with {KEY} and then carry on, as before."
REDACTED = f"Log in with {GITHUB_MARKER} and then carry on, as before."


def replying(text, result=None, seen=None):
    async def handler(task):
        request = "".join([piece async for piece in task.text()])
        if seen is not None:
            seen.append((task, request))
        await task.send("Thinking it over.", channel="reasoning")
        for start in range(0, len(text), 5):
            await task.send(text[start : start + 5])
        await task.complete(result)

    return handler


def message(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    base = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts}
    return {"message": base | fields}


class Client:
    def __init__(self, http, name="writer"):
        self.http, self.path = http, f"/a2a/{name}"

    def post(self, method, params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.http.post(self.path, json=body, headers={"A2A-Version": "1.0"})

    async def call(self, method, params):
        async with self.post(method, params) as response:
            return await response.json()

    async def send(self, *parts, wait=True, **fields):
        params = message(*parts, **fields) | {"configuration": {"returnImmediately": not wait}}
        return (await self.call("SendMessage", params))["result"]["task"]

    async def stream(self, method, params):
        async with self.post(method, params) as response:
            assert response.content_type == "text/event-stream"
            while line := await response.content.readline(max_line_length=2**26):
                if line.startswith(b"data:"):
                    answer = json.loads(line[5:])
                    yield answer.get("result", answer)


def text_of(task):
    return "".join(part["text"] for each in task["artifacts"] for part in each["parts"])


def deltas_of(results):
    """The text up to the artifact's first `lastChunk`."""
    text = ""
    for update in (each["artifactUpdate"] for each in results if "artifactUpdate" in each):
        assert update["append"] == bool(text) or update["lastChunk"]
        text += update["artifact"]["parts"][0]["text"]
        if update["lastChunk"]:
            break
    return text
