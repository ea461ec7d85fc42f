import json


async def test_a_program_sees_nothing_of_the_users_environment(sandbox, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the user's own")
    seen = json.loads(await sandbox.run("node", "-p", "JSON.stringify(process.env)"))
    assert "OPENAI_API_KEY" not in seen
    assert seen["HOME"] == str(sandbox.home)
