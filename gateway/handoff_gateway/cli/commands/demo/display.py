"""The demo's picture: what the sender typed, beside what the receiver got."""

import json
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from handoff_gateway.client import Cutover

_MAX_WIDTH = 110
_SHORTEST_LEAK = 6  # This many characters of the token in a row would not be chance.
_MARKER = r"\[REDACTED:[\w-]+\]"


@dataclass
class Display:
    """The demo's state so far, which Rich draws."""

    url: str
    secret: str
    typed: list[str] = field(default_factory=list)
    live: str = ""
    cutover: Cutover | None = None
    entry: dict[str, Any] | None = None
    completed: bool = False

    @property
    def leaked(self) -> bool:
        received = self.live + json.dumps(self.entry)
        starts = range(len(self.secret) - _SHORTEST_LEAK + 1)
        return any(self.secret[start : start + _SHORTEST_LEAK] in received for start in starts)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = min(options.max_width, _MAX_WIDTH)
        options = options.update(width=width, height=None)
        sides = [
            ("researcher", "typed", "cyan", self._sent()),
            ("writer", "received", "green", self._received()),
        ]
        inside = options.update(width=max(width // 2 - 4, 1))
        height = max(10, *(len(console.render_lines(side[-1], inside)) for side in sides)) + 2
        columns = Table.grid()
        for _ in sides:
            columns.add_column(width=width // 2)
        columns.add_row(*(_panel(*side, height) for side in sides))
        title = Text.assemble((" handoff-gateway", "bold"), (f"  {self.url}", "dim"))
        steps = Padding(self._steps(options.ascii_only), (0, 1), expand=False)
        yield from console.render(Group(title, columns, steps), options)

    def _sent(self) -> Text:
        text = Text("".join(self.typed), overflow="fold")
        text.highlight_regex(r"(?<=ghp_)\w+", "bold red")
        return text

    def _received(self) -> RenderableType:
        parts: list[RenderableType] = [Text(self.live, overflow="fold")]
        if self.cutover:
            rules = ", ".join(self.cutover.rules)
            parts += [
                Text(),
                Text.assemble((" cutover ", "bold reverse yellow"), (f" {rules}", "yellow")),
                Text(self.cutover.pointer, "yellow", overflow="fold"),
            ]
        if self.entry:
            rest = Text(self.entry["rest"], overflow="fold")
            rest.highlight_regex(_MARKER, "bold green")
            label = Text.assemble((" fetched ", "bold reverse green"), (" by pointer", "green"))
            parts += [Text(), label, rest]
        return Group(*parts)

    def _steps(self, ascii_only: bool) -> Table:
        steps = Table.grid(padding=(0, 1))
        done, waiting = ("+", "-") if ascii_only else ("✓", "·")
        pieces = f", though cut into {self._pieces()} chunks" if self.completed else ""
        for happened, what in (
            (self.live, "Clean text arrives as it is typed."),
            (self.cutover, "At a credential the live stream stops. The sender carries on."),
            (self.entry, "The writer reads the rest, redacted, from the blackboard."),
            (self.completed and not self.leaked, f"No part of the token got through{pieces}."),
        ):
            mark = Text(done, "bold green") if happened else Text(waiting, "dim")
            steps.add_row(mark, Text(what, "" if happened else "dim"))
        return steps

    def _pieces(self) -> int:
        start = "".join(self.typed).index(self.secret)
        spans = pairwise(accumulate(map(len, self.typed), initial=0))
        return sum(left < start + len(self.secret) and right > start for left, right in spans)


def _panel(agent: str, verb: str, colour: str, body: RenderableType, height: int) -> Panel:
    title = Text.assemble((agent, f"bold not dim {colour}"), f" {verb}")
    return Panel(
        body, box.ROUNDED, title=title, title_align="left", border_style="dim", height=height
    )
