import pytest


@pytest.fixture
def start_room(start_gateway):
    """Start a gateway whose room `team` has these settings, and admits everybody by default."""

    def start(*, server=None, limits=None, **room):
        rooms = {"team": {"members": ["*"], **room}}
        return start_gateway(rooms=rooms, server=server or {}, limits=limits or {})

    return start
