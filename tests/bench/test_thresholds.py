import pytest

from handoff_bench.errors import BenchError
from handoff_bench.results import Column, Report, Section
from handoff_bench.settings import Settings
from handoff_bench.thresholds import Threshold


def breaches(text):
    section = Section(columns={"added_p99.9": Column("added p99.9", "µs")})
    for row, value in (("bare aiohttp relay", 9000), ("gateway", 1500)):
        section.add_row(row, **{"added_p99.9": [value]})
    facts = {"format": 1, "version": "", "started": "", "machine": {}, "corpus": ""}
    report = Report(**facts, settings=Settings(), suites={"transport": section})
    return list(Threshold.parse(text).breaches(report))


@pytest.mark.parametrize(
    ("text", "fails"),
    [
        ("added_p99.9>1ms", True),
        (" added_p99.9 > 2 ms ", False),  # A baseline's figure does not count,
        ("bare aiohttp relay:added_p99.9>2ms", True),  # unless it is named.
        ("transport:gateway:added_p99.9>=1500", True),
        ("added_p99.9>1500us", False),
        ("added_p99.9<.002s", True),
    ],
)
def test_conditions(text, fails):
    assert bool(breaches(text)) == fails


@pytest.mark.parametrize("text", ["added_p98>1s", "relay:added_p99.9>1s"])
def test_a_figure_that_was_not_measured_cannot_pass(text):
    assert breaches(text) == [f"{text} (not measured; this run has added_p99.9)"]


@pytest.mark.parametrize("text", ["added_p99.9", "a=1", "added_p99.9>1,5ms", "added_p99.9>2MB"])
def test_a_malformed_condition_is_named(text):
    with pytest.raises(BenchError, match=text):
        breaches(text)
