"""The short chaos run. `python -m tests.chaos` is the long one."""

import pytest

from tests.chaos.checker import check
from tests.chaos.run import run


@pytest.mark.parametrize(("store", "kinds"), [("sqlite", 5), ("redis", 9)])
async def test_one_fault_of_each_kind_breaks_no_promise(tmp_path, store, kinds):
    history = await run(tmp_path, store, faults=kinds, seed=1, settle_s=60)

    assert check(history) == []
    assert len(history.faults) == kinds
    assert history.written
    completed = [each for each, end in history.stored_outcomes.items() if end.state == "completed"]
    # An explicit error keeps the promise, but a run full of them would prove nothing.
    assert {each.rstrip("0123456789") for each in completed} == {"h", "talk", "large", "http"}
    assert len(completed) >= 10
    assert len(history.errors) <= 1, history.errors
    readers = {each.reader for each in history.readings if each.finished}
    assert readers >= {"a watcher", "a member", "the model's client", "an HTTP client"}


async def test_planted_bugs_are_caught(tmp_path):
    bugs = ["vanish", "two_outcomes", "bare_copy"]
    history = await run(tmp_path, "sqlite", faults=5, seed=1, planted=bugs, settle_s=1)

    violations = check(history)
    assert any(kind == "vanished" and where.startswith("version") for kind, where in violations)
    assert any(kind == "bare copy" for kind, _ in violations)
    assert any(kind == "two outcomes" for kind, _ in violations)
