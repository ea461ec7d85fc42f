from tests.gateway.conftest import pair, start_pair

__all__ = ["pair", "start_pair"]
