"""`handoff-gateway bench`: what the gateway costs, beside the alternatives."""

import io
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click
from click.core import ParameterSource

from handoff_bench.errors import BenchError
from handoff_bench.settings import Settings
from handoff_gateway.cli.exits import CommandError, Exit
from handoff_gateway.cli.terminal import note, write_json

if TYPE_CHECKING:
    from rich.console import Console

    from handoff_bench.results import Report

_DEFAULTS = Settings()
_THOROUGH: dict[str, Any] = {"seconds": 1.0, "repeats": 5}
_MOST_TOKENS = 5_000_000  # In one round, since the generator builds its frames beforehand.
_PIPED_WIDTH = 140
_BUSY_LOAD = 0.75  # For each core.


class _Positive(click.FloatRange):
    def __init__(self) -> None:
        super().__init__(0, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail("give a finite number", param, ctx)
        return number


def _setting(flag: str, field: str, metavar: str, help: str) -> Callable[[Any], Any]:
    default = getattr(_DEFAULTS, field)
    shown = f"{default:g}" + (f"; {_THOROUGH[field]:g} with --suite" if field in _THOROUGH else "")
    kind = click.IntRange(1) if isinstance(default, int) else _Positive()
    return click.option(flag, field, type=kind, metavar=metavar, help=f"{help}  [default: {shown}]")


def _checked_url(ctx: click.Context, param: click.Parameter, url: str | None) -> str | None:
    if url is None:
        return None
    try:
        parts = urlsplit(url)
        valid = (
            parts.scheme in ("http", "https", "ws", "wss") and parts.hostname and parts.port != 0
        )
    except ValueError:
        valid = False
    # The URL goes into the report, so it must hold no credential.
    if not valid or "@" in parts.netloc or parts.query:
        raise click.BadParameter("give a gateway's address, such as http://127.0.0.1:8765")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1/ws')}"


@click.group(invoke_without_command=True, subcommand_metavar="[compare A.json B.json]")
@click.option(
    "--suite", "suites", metavar="NAME", multiple=True, help="What to measure. Repeatable."
)
@click.option(
    "--url", metavar="URL", callback=_checked_url, help="Load this gateway instead of starting one."
)
@click.option(
    "--token",
    metavar="TOKEN",
    envvar="HANDOFF_TOKEN",
    show_envvar=True,
    help="With --url, the token of an agent that has no other work.",
)
@_setting("--streams", "streams", "N", "Streams at once.")
@_setting("--rate", "rate", "R", "Tokens a second, in each stream.")
@click.option("--corpus", metavar="FILE", help="Your own text to stream: plain, or JSON Lines.")
@_setting("--seconds", "seconds", "S", "The length of a round.")
@_setting("--repeats", "repeats", "N", "Rounds for each contender.")
@_setting("--p99-bound", "p99_bound_ms", "MS", "The p99 that the highest rate must keep.")
@_setting("--soak-seconds", "soak_seconds", "S", "The length of the soak.")
@_setting("--scale", "scale", "X", "Multiply the suites' fixed sizes, such as 10,000 connections.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON, alone, to standard output.")
@click.option(
    "--html",
    metavar="FILE",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write a self-contained report, with plots.",
)
@click.option(
    "--plots",
    metavar="DIR",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Save each plot as an SVG file.",
)
@click.pass_context
def bench(
    ctx: click.Context,
    /,
    suites: tuple[str, ...],
    token: str | None,
    as_json: bool,
    html: Path | None,
    plots: Path | None,
    **flags: Any,
) -> None:
    """Measure latency, CPU and memory, beside the alternatives.

    With no --suite it takes a quick look, in under a minute. Named suites run longer rounds, more
    of them, and more contenders.

    \b
        default  transport, capacity, relay, modes, cutover, memory, scanner, filters
        all      those, and half-rate, chunks, startup, sealing, metrics, length,
                 storage and idle
        soak     ten minutes with a reader that never reads; not part of `all`

    \b
        handoff-gateway bench --html report.html
        handoff-gateway bench --corpus replies.jsonl --streams 20 --rate 80
        handoff-gateway bench --suite all --json > before.json
    """
    if ctx.invoked_subcommand:
        if ParameterSource.COMMANDLINE in map(ctx.get_parameter_source, ctx.params):
            raise click.UsageError("`compare` takes only --json, which goes after it")
        return
    if sys.platform == "win32":
        raise CommandError("the benchmark needs Linux or macOS; on Windows, run it under WSL")
    given = {name: value for name, value in flags.items() if value is not None}
    settings = Settings(**(_THOROUGH if suites else {}) | given, thorough=bool(suites))
    if settings.total_rate * settings.seconds > _MOST_TOKENS:
        raise click.UsageError(f"--streams x --rate x --seconds is over {_MOST_TOKENS:,} tokens")
    if token and not (token.isascii() and token.strip().isprintable()):
        raise click.BadParameter("this is not a token", param_hint="--token")
    with _plain_errors():
        # Before the run, so that a wrong path does not cost its results.
        for folder in filter(None, (html and html.parent, plots)):
            folder.mkdir(parents=True, exist_ok=True)
        report = _measure(suites or ("default",), settings, token and token.strip(), as_json)
        if as_json:
            write_json(report, indent=2)
        _save(report, html, plots)
    if failed := [name for name, section in report.suites.items() if section.error]:
        raise CommandError(f"these suites failed: {', '.join(failed)}")


@bench.command()
@click.argument("before", metavar="A.json", type=click.Path(path_type=Path))
@click.argument("after", metavar="B.json", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Write the changes as JSON.")
def compare(before: Path, after: Path, as_json: bool) -> None:
    """Show the change between two results of --json.

    A change is called better or worse only when the two results' rounds do not overlap.
    """
    from handoff_bench.report import comparison

    with _plain_errors():
        changes = comparison.compare(comparison.load(before), comparison.load(after))
    if as_json:
        write_json(changes, indent=2)
    else:
        comparison.print_comparison(_console(stderr=False), changes)


def _measure(
    suites: tuple[str, ...], settings: Settings, token: str | None, as_json: bool
) -> "Report":
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    from handoff_bench import runner
    from handoff_bench.report import terminal
    from handoff_bench.results import Section
    from handoff_bench.suites import GROUPS, SUITES, expand

    names = expand(suites)
    if not SUITES.keys() >= set(names):
        choices = ", ".join([*GROUPS, *SUITES])
        raise click.BadParameter(f"choose from {choices}", param_hint="--suite")
    if (load := os.getloadavg()[0]) > _BUSY_LOAD * (os.cpu_count() or 1):
        note(f"This machine is busy (load {load:.1f}), so expect noisy figures and a longer run.")
    tables, status = _console(stderr=as_json), _console(stderr=True)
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
        elif doing.endswith(": starting"):
            note(f"[{done + 1}/{len(names)}] {names[done]}")

    def finished(name: str, section: Section) -> None:
        bar.live.stop()
        terminal.print_section(tables, name, section)

    try:
        report = runner.run(names, settings, token=token, progress=progress, finished=finished)
    finally:
        bar.live.stop()
    terminal.print_summary(tables, report)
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


def _console(*, stderr: bool) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")  # Not every locale can write the units.
    return Console(stderr=stderr, highlight=False, width=None if stream.isatty() else _PIPED_WIDTH)


@contextmanager
def _plain_errors() -> Iterator[None]:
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
