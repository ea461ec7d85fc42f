"""`bench endpoint` and `bench proxy`: measuring other people's systems."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from handoff_bench.errors import BenchError
from handoff_bench.settings import Settings
from handoff_filters.text import read_text
from handoff_gateway.cli.commands.bench import running
from handoff_gateway.cli.commands.bench.running import Output, Positive, output_options

if TYPE_CHECKING:
    from handoff_bench.results import Column

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*:\s*([^\x00-\x08\n-\x1f\x7f]*?)\s*", re.ASCII)
_PROMPT = "Explain in about 200 words how a reverse proxy works."
_MOST_PROMPT_KB = 20_000


class _Several(click.ParamType[Any]):
    """One value, or several with commas between them."""

    name = "values"

    def __init__(self, each: click.ParamType[Any]) -> None:
        self._each = each

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parts = str(value).split(",")
        if any(re.fullmatch(r"0\d+", part) for part in parts):
            self.fail("a comma separates values, so write 1000 without one", param, ctx)
        return [self._each.convert(part, param, ctx) for part in parts]


def _several(flag: str, each: click.ParamType[Any], metavar: str, help: str) -> Callable[..., Any]:
    def joined(ctx: click.Context, param: click.Parameter, lists: list[list[float]]) -> list[float]:
        return list(dict.fromkeys(value for values in lists for value in values))

    kind = _Several(each)
    return click.option(flag, type=kind, multiple=True, callback=joined, metavar=metavar, help=help)


def _url(*schemes: str) -> Callable[..., Any]:
    def checked(ctx: click.Context, param: click.Parameter, url: str) -> str:
        try:
            parts = urlsplit(url.strip())
            if parts.scheme in schemes and parts.hostname and parts.port != 0:
                if "@" in parts.netloc:
                    raise click.BadParameter("give its login in a header, with -H")
                return parts.geturl()
        except ValueError:
            pass
        raise click.BadParameter(f"give an address that starts with {'://, '.join(schemes)}://")

    return click.argument("url", callback=checked)


def _headers(ctx: click.Context, param: click.Parameter, lines: list[str]) -> dict[str, str]:
    matches = [_HEADER.fullmatch(line) for line in lines]
    if not all(matches):  # The message does not quote it, since it may hold a key.
        raise click.BadParameter("write a header as 'Name: value', on one line")
    return {match[1].lower(): match[2] for match in matches if match}


_header_option = click.option(
    "-H",
    "--header",
    "headers",
    metavar="'NAME: VALUE'",
    multiple=True,
    callback=_headers,
    help="Send this header. No report shows its value. Repeatable.",
)
_timeout_option = click.option(
    "--timeout",
    type=Positive(),
    default=30,
    show_default=True,
    metavar="S",
    help="The longest wait for the next token.",
)


def _output(flags: dict[str, Any], columns: Mapping[str, "Column"]) -> Output:
    """Thresholds are checked before the run, which may cost money."""
    output = Output.take(flags)
    try:
        for threshold in output.thresholds:
            threshold.bound_in(columns)
    except BenchError as error:
        raise click.BadParameter(str(error), param_hint="--fail-if") from None
    return output


@click.command()
@_url("http", "https", "ws", "wss")
@click.option("--model", metavar="M", help="Ask this model, in the API that URL's path names.")
@click.option("--prompt", metavar="TEXT", default=_PROMPT, help="What to ask the model.")
@click.option(
    "--max-tokens",
    type=click.IntRange(1),
    default=128,
    show_default=True,
    metavar="N",
    help="The model's limit. With no --model or --body, where to stop reading.",
)
@click.option(
    "--body",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Send this as the request, or as a WebSocket's first message.",
)
@_header_option
@click.option("--text-path", metavar="PATH", help="Where the text is, in JSON of no known dialect.")
@click.option("--end-when", metavar="TEST", help="Its last message, such as type=end.")
@click.option(
    "--requests",
    "count",
    type=click.IntRange(1, 100_000),
    default=10,
    show_default=True,
    metavar="N",
    help="How many to send at each load.",
)
@_several("--concurrency", click.IntRange(1), "N[,N...]", "Requests at once.  [default: 1]")
@_several("--rate", Positive(), "R[,R...]", "Requests a second, in place of --concurrency.")
@click.option("--poisson", is_flag=True, help="Space --rate's requests at random, not evenly.")
@_timeout_option
@click.option(
    "--export",
    metavar="FILE",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write each request's timings as JSON Lines.",
)
@output_options
def endpoint(
    url: str,
    model: str | None,
    body: Path | None,
    concurrency: list[int],
    rate: list[float],
    poisson: bool,
    export: Path | None,
    **flags: Any,
) -> None:
    """Measure any server that streams over SSE, lines or a WebSocket.

    Several values of --concurrency or --rate make a sweep.

    \b
        handoff-gateway bench endpoint http://127.0.0.1:8000/v1 --model m --concurrency 1,4,16
        handoff-gateway bench endpoint ws://127.0.0.1:9000 --body ask.json --text-path delta
    """
    running.require_posix()
    from handoff_bench.external import requests
    from handoff_bench.external.client import Request
    from handoff_bench.external.endpoint import COLUMNS, Load, measure
    from handoff_bench.suites import Suite
    from handoff_filters.messages import custom

    output = _output(flags, COLUMNS)
    for is_wrong, why in (
        (model and body, "give --model or --body, not both"),
        (concurrency and rate, "give --concurrency or --rate, not both"),
        (poisson and not rate, "--poisson needs --rate"),
        (flags["end_when"] and not flags["text_path"], "--end-when needs --text-path"),
        (max(concurrency, default=1) > flags["count"], "--concurrency is more than --requests"),
    ):
        if is_wrong:
            raise click.UsageError(why)
    request = Request(
        url=url,
        headers=flags["headers"],
        text_path=flags["text_path"],
        end_when=flags["end_when"],
        timeout_s=flags["timeout"],
        most_events=None if model or body else flags["max_tokens"],
    )
    with running.plain_errors():
        try:
            if request.text_path:
                custom(request.text_path, end_when=request.end_when)
            if body:
                request = requests.with_body(request, read_text(body).strip())
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        if export:
            export.parent.mkdir(parents=True, exist_ok=True)
    if model:
        request = requests.ask_model(request, model, flags["prompt"], flags["max_tokens"])
    loads = [Load("poisson" if poisson else "constant", level) for level in rate]
    loads = loads or [Load("concurrency", level) for level in concurrency or [1]]
    run = partial(measure, request=request, loads=loads, count=flags["count"], export=export)
    settings = Settings(repeats=1, subject=requests.public_url(request.url))
    running.run({"endpoint": Suite("The endpoint", run)}, settings, output)


@click.command(context_settings={"show_default": True})
@_url("http", "https")
@click.option(
    "--upstream-port",
    type=click.IntRange(1, 65535),
    required=True,
    metavar="N",
    help="The loopback port of the mock model, to which the proxy forwards.",
)
@_several("--prompt-kb", Positive(), "K[,K...]", "Sizes of the prompt.  [default: 1,100]")
@click.option("--model", metavar="M", default="mock", help="The model to ask the proxy for.")
@click.option("--anthropic-model", metavar="M", help="Another name for the Anthropic dialect.")
@click.option(
    "--dialect",
    type=click.Choice(["openai", "anthropic", "both"]),
    default="both",
    help="One that the proxy does not forward is left out.",
)
@_header_option
@click.option("--streams", type=click.IntRange(1, 1000), default=8, help="Streams at once.")
@click.option("--rate", type=click.FloatRange(1, 500), default=50, help="Tokens a second, in each.")
@click.option("--seconds", type=click.FloatRange(0.01, 300), default=1.5, help="Of a round.")
@click.option("--repeats", type=click.IntRange(1, 100), default=3, help="Pairs of rounds.")
@click.option("--corpus", metavar="FILE", help="Your own text to stream: plain, or JSON Lines.")
@_timeout_option
@output_options
def proxy(
    url: str,
    upstream_port: int,
    prompt_kb: list[float],
    model: str,
    anthropic_model: str | None,
    dialect: str,
    headers: dict[str, str],
    timeout: float,
    **flags: Any,
) -> None:
    """Measure what any proxy adds, holds back, alters and lets through.

    This starts a mock model, for the proxy at URL to forward to.

    \b
        handoff-gateway relay http://127.0.0.1:9100 --port 8766 &
        handoff-gateway bench proxy http://127.0.0.1:8766 --upstream-port 9100
    """
    running.require_posix()
    from handoff_bench.external.client import Request
    from handoff_bench.external.proxy import COLUMNS, Plan, measure
    from handoff_bench.external.requests import public_url
    from handoff_bench.suites import Suite

    output = _output(flags, COLUMNS)
    if max(prompt_kb, default=0) > _MOST_PROMPT_KB:
        raise click.BadParameter(f"the most is {_MOST_PROMPT_KB}", param_hint="--prompt-kb")
    names = {"OpenAI": model, "Anthropic": anthropic_model or model}
    models = {each: name for each, name in names.items() if dialect in ("both", each.lower())}
    plan = Plan(Request(url=url, headers=headers, timeout_s=timeout), upstream_port, models)
    settings = Settings(**flags, subject=public_url(url), prompt_kb=tuple(prompt_kb or (1, 100)))
    running.run({"proxy": Suite("The proxy", partial(measure, plan=plan))}, settings, output)
