"""Each framework's tests import it, so they are collected only where they may run."""

import os
import sys
from pathlib import Path

import pytest

from tests.support import needs

# Before any framework is imported: nothing may leave the machine.
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false")
sys.path.append(str(Path(__file__).parents[2] / "examples" / "frameworks"))  # For `scripted`.
pytest.register_assert_rewrite("tests.integrations.contract")

NEEDS = {
    "test_openai_agents.py": ["agents"],
    "test_adk.py": ["google.adk", "a2a"],
    "test_langgraph.py": ["langgraph"],
    "test_ag2.py": ["ag2", "a2a"],
    "test_examples.py": ["agents", "google.adk", "langgraph", "ag2"],
}


class FrameworkTests(pytest.Module):
    def collect(self):
        if "not frameworks" in self.config.option.markexpr:
            return []
        for name in NEEDS[self.path.name]:
            needs.module(name)
        self.add_marker(pytest.mark.frameworks)
        return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    if module_path.name in NEEDS:
        return FrameworkTests.from_parent(parent, path=module_path)
    return None
