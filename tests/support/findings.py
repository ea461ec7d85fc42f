"""Planting credentials, and asking a gateway where it has seen them."""


async def ask(node, method, path, status=200, **options):
    http = await node.http("operator")
    async with http.request(method, f"/v1/findings{path}", **options) as response:
        assert response.status == status, await response.text()
        return await response.json() if status != 204 else None


async def listed(node, **query):
    return (await ask(node, "GET", "", params=query))["findings"]


async def matched(node, credential):
    return (await ask(node, "POST", "/match", json={"credential": credential}))["credentials"]


async def put(node, value, key="notes", agent="researcher"):
    """Write to the blackboard, and give back what is stored."""
    wire, key = await node.wire(agent), f"output/{agent}/{key}"
    await wire.ask("put", key=key, value=value)
    return (await wire.ask("get", key=key))["value"]


async def say(wire, *texts, id="h1", **fields):
    """Write a whole stream, and wait for its seal."""
    for text in texts:
        await wire.send("chunk", id=id, text=text, **fields)
    await wire.ask("end", id=id, **fields)
