"""The search for the highest rate, against servers whose limits are known."""

from types import SimpleNamespace

import pytest

from handoff_bench.latency import Latencies
from handoff_bench.load.pacing import PacedRun
from handoff_bench.settings import Settings
from handoff_bench.suites import streaming


def lab_with(limit, *, generator_limit=float("inf")):
    def pace(route, rate):
        latency = Latencies([0.001 if rate <= min(limit, generator_limit) else 0.5] * 100)
        lateness = latency if rate > generator_limit else Latencies([0])
        return PacedRun(latency, lateness, Latencies(), 20.0, 0.5, 0, 1.0)

    return SimpleNamespace(
        settings=Settings(thorough=True),
        gateway="gateway",
        gateways={"gateway": "gateway"},
        bare_aiohttp="aiohttp",
        bare_websockets="websockets",
        highest_rate=None,
        show_progress=lambda doing: None,
        require_own_servers=lambda: None,
        load=lambda total_rate, seconds: total_rate,
        pace=pace,
        pace_all=lambda routes, rate: {name: [pace(each, rate)] for name, each in routes.items()},
    )


@pytest.mark.parametrize("limit", [700, 5000, 33_000, 900_000])
def test_the_highest_rate_is_found_to_within_a_tenth(limit):
    section = streaming.capacity(lab_with(limit))
    assert limit / 1.1 <= section.rows["gateway"]["rate"].value <= limit
    assert section.warnings == []
    rates = [rate for rate, _ in section.plots[0].series["gateway"]]
    assert rates == sorted(rates) and rates[-1] > limit


def test_a_limit_of_the_generator_is_not_passed_off_as_the_gateways():
    section = streaming.capacity(lab_with(900_000, generator_limit=30_000))
    assert "gateway: the generator could go no faster" in " ".join(section.warnings)


def test_a_bound_that_no_rate_keeps_gives_no_figure():
    section = streaming.capacity(lab_with(1))
    assert section.rows == {}
    assert "no rate down to 625" in section.warnings[0]


def test_half_rate_runs_at_half_of_the_highest():
    section = streaming.half_rate(lab_with(20_000))
    assert "10,000 tokens a second" in section.method
    assert [(each.figure.value, each.bound) for each in section.targets] == [(1, 1.3), (1, 2)]
