"""What every mode of `bench` shares: the options for its output, its progress and its report."""

import io
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import click

from handoff_bench.errors import BenchError
from handoff_bench.settings import Settings
from handoff_bench.thresholds import Threshold
from handoff_gateway.cli.exits import CommandError, Exit
from handoff_gateway.cli.terminal import note, write_json

if TYPE_CHECKING:
    from rich.console import Console

    from handoff_bench.results import Report
    from handoff_bench.suites import Suite

_PIPED_WIDTH = 140
_BUSY_LOAD = 0.75  # For each core.


class Positive(click.FloatRange):
    """A finite number above zero."""

    def __init__(self) -> None:
        super().__init__(0, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail("give a finite number", param, ctx)
        return number


class Output(NamedTuple):
    """The values of `output_options`."""

    as_json: bool
    html: Path | None
    plots: Path | None
    thresholds: list[Threshold]

    @classmethod
    def take(cls, flags: dict[str, Any]) -> Self:
        return cls(*map(flags.pop, cls._fields))


def _thresholds(ctx: click.Context, param: click.Parameter, texts: list[str]) -> list[Threshold]:
    try:
        return [Threshold.parse(text) for text in texts]
    except BenchError as error:
        raise click.BadParameter(str(error)) from None


_OUTPUT_OPTIONS = (
    click.option(
        "--fail-if",
        "thresholds",
        metavar="CONDITION",
        multiple=True,
        callback=_thresholds,
        help="Exit with 1 if a figure meets this, as in 'added_p99>2ms'. Repeatable.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Write JSON, alone, to standard output."),
    click.option(
        "--html",
        metavar="FILE",
        type=click.Path(dir_okay=False, writable=True, path_type=Path),
        help="Write a self-contained report, with plots.",
    ),
    click.option(
        "--plots",
        metavar="DIR",
        type=click.Path(file_okay=False, writable=True, path_type=Path),
        help="Save each plot as an SVG file.",
    ),
)


def output_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OUTPUT_OPTIONS):
        command = option(command)
    return command


def require_posix() -> None:
    if sys.platform == "win32":
        raise CommandError("the benchmark needs Linux or macOS; on Windows, run it under WSL")


def run(
    suites: Mapping[str, "Suite"], settings: Settings, output: Output, token: str | None = None
) -> None:
    with plain_errors():
        # Before the run, so that a wrong path does not cost its results.
        for folder in filter(None, (output.html and output.html.parent, output.plots)):
            folder.mkdir(parents=True, exist_ok=True)
        report = _measure(suites, settings, token, output.as_json)
        if output.as_json:
            write_json(report, indent=2)
        _save(report, output.html, output.plots)
        if failed := [name for name, section in report.suites.items() if section.error]:
            raise BenchError(f"these suites failed: {', '.join(failed)}")
        if breaches := [line for each in output.thresholds for line in each.breaches(report)]:
            raise BenchError(f"--fail-if {'; '.join(breaches)}")


def _measure(
    suites: Mapping[str, "Suite"], settings: Settings, token: str | None, as_json: bool
) -> "Report":
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    from handoff_bench import runner
    from handoff_bench.report import terminal
    from handoff_bench.results import Section

    names = list(suites)
    if (load := os.getloadavg()[0]) > _BUSY_LOAD * (os.cpu_count() or 1):
        note(f"This machine is busy (load {load:.1f}), so expect noisy figures and a longer run.")
    tables, status = console(stderr=as_json), console(stderr=True)
    columns = (
        BarColumn(20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    # Drawn only between rounds: a thread that redrew it would disturb them.
    bar = Progress(
        *columns,
        console=status,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not status.is_terminal,
    )
    task = bar.add_task("", total=len(names))

    def progress(done: int, doing: str) -> None:
        if status.is_terminal:
            bar.start()
            bar.update(task, completed=done, description=doing, refresh=True)
        elif doing.endswith(": starting") and len(names) > 1:
            note(f"[{done + 1}/{len(names)}] {names[done]}")

    done: dict[str, Section] = {}
    try:
        report = runner.run(
            suites, settings, token=token, progress=progress, finished=done.__setitem__
        )
    except KeyboardInterrupt:
        for name, section in done.items():
            terminal.print_section(tables, name, section)
        raise
    finally:
        bar.live.stop()
    if settings.subject and (error := report.suites[names[0]].error):
        raise BenchError(error)
    terminal.print_report(tables, report)
    return report


def _save(report: "Report", html: Path | None, plots: Path | None) -> None:
    from handoff_bench.report import page, svg

    if html:
        html.write_text(page.render(report), encoding="utf-8")
        note(f"Wrote {html}")
    if plots:
        for plot in (each for section in report.suites.values() for each in section.plots):
            (plots / f"{plot.name}.svg").write_text(svg.draw(plot), encoding="utf-8")
            note(f"Wrote {plots / plot.name}.svg")


def console(*, stderr: bool) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")  # Not every locale can write the units.
    return Console(stderr=stderr, highlight=False, width=None if stream.isatty() else _PIPED_WIDTH)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        raise CommandError(str(error)) from None
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError(
            f"{error.filename or 'the benchmark stopped'}: {error.strerror}"
        ) from None
