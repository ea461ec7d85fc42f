"""An agent that speaks only HTTP."""

import asyncio
import json

from tests.support.gateway import WAIT_S, Wire


class Events(Wire):
    """A response of server-sent events, with `Wire`'s ways of waiting for frames."""

    def __init__(self, response):
        super().__init__(None)
        self.response = response
        self.ids = []

    async def next(self):
        """The next frame, or None at the end."""
        while line := await asyncio.wait_for(self.response.content.readline(), WAIT_S):
            field, _, value = line.decode().rstrip("\n").partition(": ")
            if field == "id":
                self.ids.append(value)
            elif field == "data":
                self.frames.append(json.loads(value))
                return self.frames[-1]
        return None

    async def all(self):
        while await self.next():
            pass
        return self.frames

    def drop(self):
        self.response.close()


class Client:
    def __init__(self, session):
        self.session = session

    async def call(self, method, path, status=200, **options):
        async with self.session.request(method, path, **options) as response:
            body = await response.read()
        assert response.status == status, body
        return json.loads(body) if body else None

    async def get(self, path, status=200, **query):
        return await self.call("GET", path, status, params=query)

    async def open(self, status=201, **fields):
        envelope = {"id": "h1", "to": "writer", "summary": "Draft", **fields}
        return await self.call("POST", "/v1/handoffs", status, json=envelope)

    async def do(self, action, status=200, id="h1", **fields):
        return await self.call("POST", f"/v1/handoffs/{id}/{action}", status, json=fields)

    async def claim(self, status=200, **query):
        return await self.call("POST", "/v1/inbox/claim", status, params=query)

    async def events(self, path="/v1/handoffs/h1/events", after=None, **query):
        headers = {"Last-Event-ID": after} if after else {}
        response = await self.session.get(path, params=query, headers=headers)
        assert (response.status, response.content_type) == (200, "text/event-stream")
        return Events(response)


async def client(node, name):
    for addressee in ("writer", "editor"):
        await node.token(addressee)
    return Client(await node.http(name))


async def accepted(near, far, **envelope):
    """A caller and a callee, with handoff h1 accepted."""
    caller, callee = await client(near, "researcher"), await client(far, "writer")
    await caller.open(**envelope)
    await callee.do("accept")
    return caller, callee
