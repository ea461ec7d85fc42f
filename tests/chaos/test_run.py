"""The short chaos run. `python -m tests.chaos` is the long one."""

import pytest

from tests.chaos.checker import check
from tests.chaos.run import run


@pytest.mark.parametrize(("store", "kinds"), [("sqlite", 5), ("redis", 7)])
async def test_one_fault_of_each_kind_breaks_no_promise(tmp_path, store, kinds):
    history = await run(tmp_path, store, faults=kinds, seed=1, settle_s=60)

    assert check(history) == []
    assert len(history.faults) == kinds
    assert history.written
    completed = [each for each in history.stored_outcomes.values() if each.state == "completed"]
    # An explicit error keeps the promise, but a run full of them would prove nothing.
    assert len(completed) >= 10
    assert len(history.errors) <= 1, history.errors


async def test_planted_bugs_are_caught(tmp_path):
    bugs = ["vanish", "two_outcomes"]
    history = await run(tmp_path, "sqlite", faults=5, seed=1, planted=bugs, settle_s=1)

    violations = check(history)
    assert any(kind == "vanished" and where.startswith("version") for kind, where in violations)
    assert any(kind == "two outcomes" for kind, _ in violations)
