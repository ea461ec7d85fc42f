"""Line plots as SVG that stands alone, in a page or in a file, light or dark."""

import math
from collections.abc import Callable, Iterator, Sequence
from html import escape
from typing import NamedTuple

from handoff_bench.results import Plot

_WIDTH, _HEIGHT = 780, 380
_LEFT, _RIGHT, _TOP, _BOTTOM = 92, 590, 46, 326
_LEGEND_STEP = 22

# Okabe and Ito's colours, which stay apart for the colour-blind. Ours are always the first two.
_OURS = ("#0072b2", "#56b4e9")
_OTHERS = ("#e69f00", "#009e73", "#cc79a7", "#d55e00")
_FIXED = {"direct": "#8a8f98", "nginx": _OTHERS[2], "quiet": _OURS[0]}

_STYLE = """
.plot{font:13px system-ui,sans-serif;--paper:#fff;--ink:#1f2328;--rule:#e3e6ea}
@media (prefers-color-scheme:dark){.plot{--paper:#0d1117;--ink:#e6edf3;--rule:#2a3038}}
.plot text{fill:var(--ink,#1f2328)}.plot .paper{fill:var(--paper,#fff)}
.plot .rule{stroke:var(--rule,#e3e6ea)}
"""


class _Axis(NamedTuple):
    place: Callable[[float], float]
    ticks: list[tuple[float, str]]


def _nines(percentile: float) -> float:
    return -math.log10(max(1 - percentile / 100, 1e-9))


def _axis(scale: str, values: Sequence[float], start: float, end: float) -> _Axis:
    stretch: Callable[[float], float]
    if scale == "percentile":
        stretch, suffix = _nines, "%"
        nines = math.ceil(round(_nines(max(*values, 90)), 3))
        marks = [0, 50, *(100 - 10.0 ** (2 - count) for count in range(1, nines + 1))]
    elif scale == "log":
        stretch, suffix, marks = math.log10, "", _log_marks(min(values), max(values))
    else:
        stretch, suffix, marks = float, "", _linear_marks(max(values))
    low, high = stretch(marks[0]), stretch(marks[-1])

    def place(value: float) -> float:
        return round(start + (end - start) * (stretch(value) - low) / (high - low), 1)

    return _Axis(place, [(place(mark), f"{mark:,.10g}{suffix}") for mark in marks])


def _log_marks(lowest: float, highest: float) -> list[float]:
    steps = (1, 2, 5) if highest / lowest < 1000 else (1,)
    powers = range(math.floor(math.log10(lowest)), math.floor(math.log10(highest)) + 2)
    marks = [step * 10.0**power for power in powers for step in steps]
    first = max(mark for mark in marks if mark <= lowest)
    last = min(mark for mark in marks if mark >= highest and mark > first)
    return [mark for mark in marks if first <= mark <= last]


def _linear_marks(highest: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10(highest / 5 or 1))
    step = next(each * power for each in (1, 2, 5, 10) if each * power * 6 >= highest)
    return [step * count for count in range(max(math.ceil(highest / step), 1) + 1)]


def _colours(names: Sequence[str]) -> Iterator[str]:
    ours = [name for name in names if name.startswith(("gateway", "relay"))]
    others = [name for name in names if name not in ours and name not in _FIXED]
    for name in names:
        group, palette = (ours, _OURS) if name in ours else (others, _OTHERS)
        yield _FIXED.get(name) or palette[group.index(name) % len(palette)]


def _text(x: float, y: float, text: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" {more}>{escape(text)}</text>'


def draw(plot: Plot) -> str:
    points = [point for series in plot.series.values() for point in series]
    across = _axis(plot.x_scale, [x for x, _ in points], _LEFT, _RIGHT)
    up = _axis(plot.y_scale, [y for _, y in points], _BOTTOM, _TOP)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="plot" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        f'width="{_WIDTH}" height="{_HEIGHT}" role="img">',
        f"<title>{escape(plot.title)}</title><style>{_STYLE}</style>",
        f'<rect class="paper" width="{_WIDTH}" height="{_HEIGHT}"/>',
        _text(_LEFT, 24, plot.title, "start", 'font-size="15" font-weight="600"'),
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, plot.x_label),
        _text(-(_TOP + _BOTTOM) / 2, 14, plot.y_label, more='transform="rotate(-90)"'),
    ]
    for x, label in across.ticks:
        parts += [f'<path class="rule" d="M{x} {_TOP}V{_BOTTOM}"/>', _text(x, _BOTTOM + 20, label)]
    for y, label in up.ticks:
        parts.append(f'<path class="rule" d="M{_LEFT} {y}H{_RIGHT}"/>')
        parts.append(_text(_LEFT - 8, y + 4, label, "end"))
    for row, (name, colour) in enumerate(zip(plot.series, _colours([*plot.series]), strict=True)):
        placed = [(across.place(x), up.place(y)) for x, y in plot.series[name]]
        line = " ".join(f"{x},{y}" for x, y in placed)
        key = _TOP + 8 + row * _LEGEND_STEP
        # Our two lines coincide where both show hold time, and the second would hide the first.
        dashes = ' stroke-dasharray="7 4"' if colour == _OURS[1] else ""
        parts += [
            f'<g fill="none" stroke="{colour}" stroke-width="2" stroke-linejoin="round"{dashes}>',
            f'<polyline points="{line}"/><path d="M{_RIGHT + 16} {key}h18"/></g>',
            _text(_RIGHT + 40, key + 4, name, "start"),
        ]
        if plot.x_scale == "log":  # Each of these points is a run of its own.
            parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in placed]
    return "\n".join([*parts, "</svg>\n"])
