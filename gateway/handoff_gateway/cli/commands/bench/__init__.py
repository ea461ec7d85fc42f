"""`handoff-gateway bench`: what the gateway costs, beside the alternatives."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click
from click.core import ParameterSource

from handoff_bench.settings import Settings
from handoff_gateway.cli.commands.bench import external, running
from handoff_gateway.cli.commands.bench.running import Output, Positive, output_options
from handoff_gateway.cli.terminal import write_json

_DEFAULTS = Settings()
_THOROUGH: dict[str, Any] = {"seconds": 1.0, "repeats": 5}
_MOST_TOKENS = 5_000_000  # In one round, since the generator builds its frames beforehand.


def _setting(flag: str, field: str, metavar: str, help: str) -> Callable[[Any], Any]:
    default = getattr(_DEFAULTS, field)
    shown = f"{default:g}" + (f"; {_THOROUGH[field]:g} with --suite" if field in _THOROUGH else "")
    kind = click.IntRange(1) if isinstance(default, int) else Positive()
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


@click.group(invoke_without_command=True, subcommand_metavar="[endpoint | proxy | compare] ...")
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
@click.option("--baseline", metavar="DIR", help="A checkout of another version, to compare with.")
@_setting("--seconds", "seconds", "S", "The length of a round.")
@_setting("--repeats", "repeats", "N", "Rounds for each contender.")
@_setting("--p99-bound", "p99_bound_ms", "MS", "The p99 that the highest rate must keep.")
@_setting("--soak-seconds", "soak_seconds", "S", "The length of the soak.")
@_setting("--scale", "scale", "X", "Multiply the suites' fixed sizes, such as 10,000 connections.")
@output_options
@click.pass_context
def bench(ctx: click.Context, /, suites: tuple[str, ...], token: str | None, **flags: Any) -> None:
    """Measure the gateway beside the alternatives, or any endpoint or proxy.

    With no --suite it takes a quick look, in under a minute. Named suites run longer rounds, more
    of them, and more contenders.

    \b
        default  transport, capacity, relay, modes, cutover, memory, scanner, filters
        all      those, and half-rate, chunks, startup, sealing, metrics, length,
                 storage, findings, idle, joining, conversation, large-values,
                 small-handoffs, short-streams, history and scanning
        soak     ten minutes with a reader that never reads; not part of `all`

    \b
        handoff-gateway bench --html report.html
        handoff-gateway bench --corpus replies.jsonl --streams 20 --rate 80
        handoff-gateway bench --suite all --json > before.json
    """
    if ctx.invoked_subcommand:
        if ParameterSource.COMMANDLINE in map(ctx.get_parameter_source, ctx.params):
            raise click.UsageError(f"an option of `{ctx.invoked_subcommand}` goes after it")
        return
    running.require_posix()
    from handoff_bench.suites import GROUPS, SUITES, expand

    names, output = expand(suites or ["default"]), Output.take(flags)
    if not SUITES.keys() >= set(names):
        choices = ", ".join([*GROUPS, *SUITES])
        raise click.BadParameter(f"choose from {choices}", param_hint="--suite")
    given = {name: value for name, value in flags.items() if value is not None}
    settings = Settings(**(_THOROUGH if suites else {}) | given, thorough=bool(suites))
    if settings.total_rate * settings.seconds > _MOST_TOKENS:
        raise click.UsageError(f"--streams x --rate x --seconds is over {_MOST_TOKENS:,} tokens")
    if token and not (token.isascii() and token.strip().isprintable()):
        raise click.BadParameter("this is not a token", param_hint="--token")
    running.run({name: SUITES[name] for name in names}, settings, output, token and token.strip())


bench.add_command(external.endpoint)
bench.add_command(external.proxy)


@bench.command()
@click.argument("before", metavar="A.json", type=click.Path(path_type=Path))
@click.argument("after", metavar="B.json", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Write the changes as JSON.")
def compare(before: Path, after: Path, as_json: bool) -> None:
    """Show the change between two results of --json.

    A change is called better or worse only when the two results' rounds do not overlap.
    """
    from handoff_bench.report import comparison

    with running.plain_errors():
        changes = comparison.compare(comparison.load(before), comparison.load(after))
    if as_json:
        write_json(changes, indent=2)
    else:
        comparison.print_comparison(running.console(stderr=False), changes)
