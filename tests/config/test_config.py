import pytest

from handoff_gateway.config import ConfigError, parse_config


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"sever": {}}, "unknown key `sever`"),
        ({"limits": {"frames": 1}}, "unknown key `frames` - at `limits`"),
        ({"server": {"port": "80"}}, "Expected `int`, got `str` - at `server.port`"),
        ({"scanner": {"profile": "LIVE"}}, "`scanner.profile` must be one of: live, strict"),
        (
            {"routes": {"a": {}, "b": {"fallback": [{"do": "pray"}]}}},
            "`routes.b.fallback[0].do` must be one of: retry, reroute, escalate, record",
        ),
        (
            {"routes": {"a": {"by": "bids"}}},
            'a route with by = "bids" needs `candidates` or `capability` - at `routes.a`',
        ),
        (
            {"routes": {"a": {"capability": "x"}}},
            '`capability` has no effect on a route with by = "static" - at `routes.a`',
        ),
    ],
)
def test_a_mistake_is_named_by_its_key(table, message):
    with pytest.raises(ConfigError) as raised:
        parse_config(table)
    assert str(raised.value) == message
