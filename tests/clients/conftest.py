"""Software that others wrote, unchanged, behind the relay. `make test-clients` installs it."""

import socket

import pytest

from tests.support.programs import Sandbox


class ClientTests(pytest.Module):
    """Tests that may import their clients, so they are collected only where they may run."""

    def collect(self):
        selected = self.config.option.markexpr
        if "not clients" in selected or selected == "frameworks":
            return []
        self.add_marker(pytest.mark.clients)
        return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return ClientTests.from_parent(parent, path=module_path)


@pytest.fixture
def sandbox(tmp_path):
    # The proxy is a port that is taken and never listens, so a call beyond loopback fails at once.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield Sandbox(tmp_path / "sandbox", f"http://127.0.0.1:{closed.getsockname()[1]}")
