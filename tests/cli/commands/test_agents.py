import json

import pytest

from handoff_gateway import GatewayError, connect
from tests.support.secrets import github_token, leaks


async def name_of(gateway, token):
    async with connect(gateway.url, token=token) as agent:
        return agent.name


@pytest.mark.parametrize("running", [True, False])
async def test_tokens_are_added_rotated_and_revoked(gateway, operator, running):
    if not running:
        await gateway.stop()
    first, revoked = [(await operator("agents", "add", name)).stdout for name in ("a", "b")]
    second = (await operator("agents", "rotate", "a")).stdout
    assert (await operator("agents", "revoke", "b")).exit_code == 0
    listed = json.loads((await operator("agents", "list", "--json")).stdout)
    assert [(each["name"], set(each)) for each in listed] == [("a", {"name", "issued_at"})]
    assert (await operator("agents", "add", "a")).exit_code == 6
    assert (await operator("agents", "rotate", "nobody")).exit_code == 5

    secret = await operator("agents", "add", github_token())
    assert (secret.exit_code, secret.stdout) == (1, "")
    assert not leaks(github_token(), secret.stderr)

    if not running:
        await gateway.start()
    assert await name_of(gateway, second) == "a"
    for token in (first, revoked):
        with pytest.raises(GatewayError, match="unauthorized"):
            await name_of(gateway, token)


async def test_a_gateway_is_reached_over_its_own_tls(start_gateway, certificate, cli):
    gateway = await start_gateway(server=certificate)
    token = (await cli("agents", "add", "a", "--data", gateway.data_dir)).stdout
    found = await cli("agents", "find", "--json", "--token", token, "--data", gateway.data_dir)
    assert [(each["name"], each["online"]) for each in json.loads(found.stdout)] == [("a", True)]

    remote = await cli("agents", "list", "--url", gateway.url, "--token", gateway.operator_token)
    assert remote.exit_code == 3
    assert "certificate is not trusted" in remote.stderr


async def test_a_url_needs_the_operators_token(gateway, cli):
    add = ("agents", "add", "new", "--url", gateway.url)
    assert (await cli(*add)).exit_code == 4
    assert (await cli(*add, HANDOFF_TOKEN=await gateway.token("a"))).exit_code == 4
    added = await cli(*add, HANDOFF_TOKEN=gateway.operator_token)
    assert await name_of(gateway, added.stdout) == "new"


@pytest.mark.parametrize(
    ("method", "path"), [("GET", ""), ("POST", ""), ("POST", "/a/rotate"), ("DELETE", "/a")]
)
async def test_the_routes_are_the_operators_alone(gateway, method, path):
    for name, status in ((None, 401), ("a", 403)):
        response = await (await gateway.http(name)).request(method, f"/v1/admin/agents{path}")
        assert response.status == status


async def test_a_flag_beats_an_agents_variables(gateway, cli):
    env = {"HANDOFF_URL": gateway.url, "HANDOFF_TOKEN": await gateway.token("a")}
    assert (await cli("agents", "add", "b", "--data", gateway.data_dir, **env)).exit_code == 0


async def test_redis_is_written_directly_or_by_its_gateway(start_gateway, redis_url, cli):
    gateway = await start_gateway(server={"store": redis_url})
    direct = await cli("agents", "add", "a", "--store", redis_url)
    by_gateway = await cli("agents", "add", "b", "--data", gateway.data_dir)
    assert [await name_of(gateway, each.stdout) for each in (direct, by_gateway)] == ["a", "b"]
    assert not (gateway.data_dir / "store.db").exists()


async def test_a_mistyped_directory_is_not_made(cli, tmp_path):
    assert (await cli("agents", "list", "--data", "typo")).exit_code == 5
    assert not (tmp_path / "typo").exists()


async def test_find_shows_capabilities_as_text(gateway, operator):
    await (await gateway.agent("a")).register(description="\x1b[2J[red]", capabilities=["writing"])
    await gateway.agent("b")
    _, row = (await operator("agents", "find", "writing")).stdout.splitlines()
    assert row.split() == ["a", "yes", "0", "writing", r"\x1b[2J[red]"]
