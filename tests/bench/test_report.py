import json
import xml.etree.ElementTree as ET

import msgspec
import pytest
from click.testing import CliRunner

from handoff_bench.report import formatting, page, svg
from handoff_bench.results import FORMAT, Column, Plot, Report, Section
from handoff_bench.settings import Settings
from handoff_gateway.cli import main

COLUMNS = {
    "time": Column("time", "ms"),
    "speed": Column("speed", "MB/s", "higher"),
    "leaked": Column("leaked", exact=True),
}


def report(name="gateway", streams=100, **samples):
    section = Section(title="A suite", columns=COLUMNS)
    section.add_row(name, **samples)
    return Report(
        format=FORMAT,
        version="1",
        started="today",
        machine={},
        settings=Settings(streams=streams),
        corpus=name,
        suites={"suite": section},
    )


@pytest.fixture
def compare(tmp_path):
    def compare(before, after, *flags):
        # As PowerShell's `>` writes it.
        (tmp_path / "a.json").write_text(msgspec.json.encode(before).decode(), encoding="utf-16")
        (tmp_path / "b.json").write_bytes(msgspec.json.encode(after))
        paths = [str(tmp_path / name) for name in ("a.json", "b.json")]
        return CliRunner().invoke(main, ["bench", "compare", *paths, *flags])

    return compare


@pytest.mark.parametrize(
    ("column", "before", "after", "percent", "verdict"),
    [
        ("time", [9, 10, 11], [4, 5, 6], -50, "better"),
        ("speed", [9, 10, 11], [4, 5, 6], -50, "worse"),
        ("time", [9, 10, 13], [11, 12, 14], 20, "within spread"),
        ("time", [10], [20], 100, "not repeated"),
        ("leaked", [0], [3], None, "worse"),
        ("leaked", [0], [0], None, "same"),
    ],
)
def test_a_change_counts_only_beyond_the_spread(compare, column, before, after, percent, verdict):
    result = compare(report(**{column: before}), report(**{column: after}), "--json")
    (change,) = json.loads(result.stdout)["changes"]
    assert (change["percent"], change["verdict"]) == (percent, verdict)


def test_compare_warns_of_other_settings_and_shows_names_as_text(compare):
    name = "[red]\x1b[2J"
    result = compare(report(name, time=[1, 2]), report(name, streams=5, time=[3, 6]))
    assert "+200.0%" in result.stdout
    assert "`streams` differs: 100 before, 5 after" in result.stdout
    assert r"[red]\x1b[2J" in result.stdout


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"suites": 3}, "b.json: not a result of"),
        (report(speed=[1]), "no figure in common"),
        (msgspec.structs.replace(report(), format=FORMAT + 1), "newer version"),
    ],
)
def test_compare_explains_what_it_cannot_use(compare, other, message):
    result = compare(report(time=[1]), other)
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_target_is_judged_by_the_median():
    section = Section()
    section.add_target("met", [1, 1.3, 9], "at most", 1.3)
    section.add_target("missed", [1], "below", 1)
    section.add_target("missed", [1, 4, 9], "at least", 5)
    section.add_target("absent", [], "at most", 1)
    assert [target.met for target in section.targets] == [True, False, False]


@pytest.mark.parametrize(
    ("value", "shown"), [(1.05046, "1.0505x"), (1.05, "1.05x"), (1.2, "1.20x")]
)
def test_a_near_miss_does_not_read_as_its_bound(value, shown):
    section = Section()
    section.add_target("cost", [value], "at most", 1.05)
    assert formatting.measured(section.targets[0]) == shown


def test_a_column_with_no_figure_is_left_out():
    text = page.render(report(time=[1], speed=[None]))
    assert "time (ms)" in text and "MB/s" not in text


def test_markup_in_a_name_stays_text_in_the_page():
    assert "<img" not in page.render(report("<img src=x>", time=[1]))


@pytest.mark.parametrize("scale", ["linear", "log", "percentile"])
@pytest.mark.parametrize("points", [[(1, 1)], [(10, 10), (10, 10)], [(0.5, 3), (99.99, 4e6)]])
def test_every_point_is_inside_its_plot(scale, points):
    plot = Plot(name="p", title="<", x_label="&", y_label="", x_scale=scale, series={"a": points})
    drawing = ET.fromstring(svg.draw(plot))
    for point in drawing.find(".//{*}polyline").get("points").split():
        x, y = map(float, point.split(","))
        assert 0 < x < float(drawing.get("width")) and 0 < y < float(drawing.get("height"))


def test_numbers_keep_three_digits():
    values = 0, 0.01234, 1.5, 0.99996, -12.34, 12345.6
    assert [*map(formatting.number, values)] == ["0", "0.0123", "1.50", "1.00", "-12.3", "12,346"]
