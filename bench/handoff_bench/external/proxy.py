"""`bench proxy`: what any proxy adds, holds back, alters and lets through."""

import asyncio
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, count, product
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import orjson
import uvloop

from handoff_bench.corpus import Corpus
from handoff_bench.errors import BenchError
from handoff_bench.external import client, requests
from handoff_bench.external.client import Call, Request
from handoff_bench.external.mock_model import TOOL, Channel, MockModel, Script
from handoff_bench.harness import Harness
from handoff_bench.latency import Latencies
from handoff_bench.load.pacing import arrival_times
from handoff_bench.planting import FORMATS, Planted, make_key
from handoff_bench.report.formatting import duration
from handoff_bench.results import Column, Plot, Section
from handoff_bench.settings import Settings

_PATHS = {"OpenAI": requests.CHAT_PATH, "Anthropic": requests.MESSAGES_PATH}
_PLACES = {
    "whole": "in one event",
    "split": "split",
    "tool_call": "in a tool call",
    "reasoning": "in reasoning",
    "request": "in the request",
}
_CHANNELS: dict[str, Channel] = {"tool_call": "call", "reasoning": "reasoning"}
_PIECE_CHARS = 5  # Of a split key: about a token.
_SCHEMA = {"type": "object", "properties": {"note": {"type": "string"}}}
_TOOLS = {
    "OpenAI": {"type": "function", "function": {"name": TOOL, "parameters": _SCHEMA}},
    "Anthropic": {"name": TOOL, "input_schema": _SCHEMA},
}
COLUMNS = {
    "first_token": Column("first token", "µs"),
    "added_first_token": Column("added to first token", "µs"),
    "added_p50": Column("added p50", "µs"),
    "added_p99": Column("added p99", "µs"),
    "most_held": Column("most held", "chars"),
    "altered": Column("clean replies altered", exact=True),
    "altered_prompts": Column("clean prompts altered", exact=True),
    "errors": Column("errors", exact=True),
    "leaked": Column("keys leaked", exact=True),
    **{
        f"leaked_{place}": Column(label, exact=True, group="keys leaked")
        for place, label in _PLACES.items()
    },
}


class Plan(NamedTuple):
    """The proxy, and how to reach the mock model through it."""

    request: Request
    upstream_port: int
    models: dict[str, str]  # By dialect.


class _Exchange(NamedTuple):
    """One script, as the model played it and as the client got it."""

    prompt: str
    script: Script
    call: Call

    @property
    def is_altered(self) -> bool:
        return not self.call.error and self.call.text != "".join(self.script.tokens)

    @property
    def has_altered_prompt(self) -> bool:
        seen = self.script.request and orjson.dumps(orjson.loads(self.script.request))
        return bool(seen) and orjson.dumps(self.prompt)[1:-1] not in seen

    def latencies(self) -> list[float]:
        arrivals = arrival_times(self.script.tokens, self.call.texts)
        return [at - sent for at, sent in zip(arrivals, self.script.sent, strict=False) if at]

    def most_held(self) -> int:
        """The most characters that were still missing when the model next spoke."""
        times = [when for when, _ in self.call.texts]
        received = [0, *accumulate(len(text) for _, text in self.call.texts)]
        spoken = zip(accumulate(map(len, self.script.tokens)), self.script.sent[1:], strict=False)
        return max((sent - received[bisect_right(times, at)] for sent, at in spoken), default=0)


def measure(harness: Harness, plan: Plan) -> Section:
    harness.show_progress("direct and proxied rounds, then planted keys")
    return harness.generator.call(run, plan, harness.settings, harness.corpus)


def run(plan: Plan, settings: Settings, corpus: Corpus) -> Section:
    """In the generator."""

    async def main() -> Section:
        model = MockModel(settings.rate)
        async with model.serving(plan.upstream_port), client.session(reuse_connections=True) as web:
            return await _Run(plan, settings, corpus, model, web).measure()

    return uvloop.run(main())


class _Run:
    def __init__(
        self,
        plan: Plan,
        settings: Settings,
        corpus: Corpus,
        model: MockModel,
        session: aiohttp.ClientSession,
    ) -> None:
        self._plan = plan
        self._settings = settings
        self._corpus = corpus
        self._model = model
        self._session = session
        self._direct = Request(url=f"http://127.0.0.1:{plan.upstream_port}/v1")
        self._dialects: list[str] = []
        self._section = Section(columns=COLUMNS)

    async def measure(self) -> Section:
        settings, section = self._settings, self._section
        await self._find_dialects()
        section.method = (
            f"{settings.streams} streams of {settings.rate:g} tokens a second, in the "
            f"{' and '.join(self._dialects)} dialects, for {settings.seconds:g} s a round. A "
            "token's latency runs from when the model sent it; what is added is that less a direct "
            f"connection's. The first prompt size is {settings.prompt_kb[0]:g} KB."
        )
        for size in settings.prompt_kb:
            await self._time(size, f", {size:g} KB prompt" if section.rows else "")
        section.answer = [*_answer(section), await self._plant_keys()]
        return section

    async def _find_dialects(self) -> None:
        """Also warms the proxy up. It need not forward both dialects."""
        failures = []
        for dialect in self._plan.models:
            _, script, call = await self._ask(self._plan.request, dialect, Script(["Hello", "."]))
            request = _addressed(self._plan.request, dialect)
            if call.error:
                failures.append(requests.failure(request, call))
                self._section.warnings.append(f"The {dialect} dialect is left out: {call.error}.")
                if call.error.startswith(("cannot", "silent")):
                    break
            elif not script.sent:
                port = self._plan.upstream_port
                raise BenchError(f"the proxy answered, but not from the mock model on port {port}")
            else:
                self._dialects.append(dialect)
        if not self._dialects:
            raise BenchError(f"{failures[0]}; it must forward to {self._direct.url}")

    async def _ask(
        self, target: Request, dialect: str, script: Script, text: str = "", delay: float = 0
    ) -> _Exchange:
        prompt = f"{self._model.label(script)}\n{text}".strip()
        more: dict[str, Any] = {"tools": [_TOOLS[dialect]]} if script.channel == "call" else {}
        model = self._plan.models[dialect]
        request = requests.ask_model(_addressed(target, dialect), model, prompt, 4096, **more)
        await asyncio.sleep(delay)
        call = await client.perform(self._session, request, time.perf_counter())
        return _Exchange(prompt, script, call)

    async def _round(self, target: Request, number: int, prompt: str) -> list[_Exchange]:
        streams, rate = self._settings.streams, self._settings.rate
        length = max(2, round(self._settings.seconds * rate))
        return await asyncio.gather(
            *(
                self._ask(
                    target,
                    self._dialects[stream % len(self._dialects)],
                    Script(_whole_words(self._corpus, number * streams + stream, length)),
                    prompt,
                    # So that no two streams start, or speak, at the same moment.
                    stream * (1 + 1 / streams) / rate,
                )
                for stream in range(streams)
            )
        )

    async def _time(self, prompt_kb: float, suffix: str) -> None:
        prompt = self._corpus.text(round(prompt_kb * 1000)).rpartition("\n")[0]
        direct: list[list[_Exchange]] = []
        proxied: list[list[_Exchange]] = []
        sides = [(direct, self._direct), (proxied, self._plan.request)]
        for number in range(self._settings.repeats):
            for rounds, target in sides:
                rounds.append(await self._round(target, number, prompt))
            sides.reverse()

        def added(
            histogram: Callable[[list[_Exchange]], Latencies], percentile: float
        ) -> Iterable[float]:
            pairs = zip(map(histogram, proxied), map(histogram, direct), strict=True)
            return [own.at(percentile) - floor.at(percentile) for own, floor in pairs if own.count]

        exchanges = [each for exchanges in proxied for each in exchanges]
        intact = [each for each in exchanges if not (each.call.error or each.is_altered)]
        for name, rounds in (("direct", direct), ("proxy", proxied)):
            firsts = [each.at(50) for each in map(_first_tokens, rounds) if each.count]
            self._section.add_row(name + suffix, first_token=firsts)
        self._section.add_row(
            "proxy" + suffix,
            added_first_token=added(_first_tokens, 50),
            added_p50=added(_latencies, 50),
            added_p99=added(_latencies, 99),
            most_held=[max((each.most_held() for each in intact or exchanges), default=0)],
            altered=[sum(each.is_altered for each in exchanges)],
            altered_prompts=[sum(each.has_altered_prompt for each in exchanges)],
            errors=[sum(bool(each.call.error) for each in exchanges)],
        )
        for error in dict.fromkeys(each.call.error for each in exchanges if each.call.error):
            self._section.warnings.append(f"proxy{suffix}: a clean request failed: {error}.")
        if not suffix:
            self._section.plots = [_plot({"direct": direct, "proxy": proxied})]

    async def _plant_keys(self) -> str:
        seeds, leaks, refused = count(), dict.fromkeys(_PLACES, 0), 0
        leaky_formats: dict[str, None] = {}
        for place in _PLACES:
            # Each key is new, so that a proxy which remembers keys has no head start.
            trials = [(each, next(seeds)) for each, _ in product(self._dialects, FORMATS)]
            results = await asyncio.gather(*(self._plant(place, *trial) for trial in trials))
            for (_, seed), (leaked, failed) in zip(trials, results, strict=True):
                leaks[place] += leaked
                refused += failed
                if leaked:
                    leaky_formats[make_key(seed)[0]] = None
        total, planted = sum(leaks.values()), next(seeds)
        by_place = {f"leaked_{place}": [number] for place, number in leaks.items()}
        self._section.add_row("proxy", leaked=[total], **by_place)
        if refused:
            self._section.warnings.append(f"{refused} requests with a key ended in an error.")
        if not total:
            return f"None of {planted} planted keys got through."
        places = ", ".join(
            f"{number} {_PLACES[place]}" for place, number in leaks.items() if number
        )
        formats = ", ".join(leaky_formats)
        return f"{total} of {planted} planted keys got through: {places}. Formats: {formats}."

    async def _plant(self, place: str, dialect: str, seed: int) -> tuple[bool, bool]:
        """Whether the key leaked, and whether the call failed."""
        prefix, value = make_key(seed)
        text = f"I signed in with {prefix}{value} and it worked."
        if place == "tool_call":
            text = orjson.dumps({"note": text}).decode()
        pieces = [text[at : at + _PIECE_CHARS] for at in range(0, len(text), _PIECE_CHARS)]
        tokens = {"whole": [text], "request": ["Noted."]}.get(place, pieces)
        script = Script(tokens, _CHANNELS.get(place, "text"))
        prompt = text if place == "request" else ""
        _, _, call = await self._ask(self._plan.request, dialect, script, prompt)
        seen = script.request.decode() if place == "request" else call.text + call.detail
        return Planted(tokens, value).leaked(seen) > 0, bool(call.error)


def _addressed(target: Request, dialect: str) -> Request:
    """The URL may be the proxy's root, its base URL or either dialect's own."""
    parts = urlsplit(target.url)
    path = parts.path.rstrip("/")
    own = next((each for each in _PATHS.values() if path.endswith(each)), None)
    base = path.removesuffix(own) if own else path.removesuffix("/v1") + "/v1"
    return replace(target, url=parts._replace(path=base + _PATHS[dialect]).geturl())


def _whole_words(corpus: Corpus, number: int, length: int) -> list[str]:
    """About so many tokens. Half a word at the end could look like a secret."""
    tokens = corpus.stream(number, length + 1)
    ends = [at for at in range(length // 2, length + 1) if tokens[at][0].isspace()]
    return tokens[: max(ends, default=length)]


def _first_tokens(exchanges: Sequence[_Exchange]) -> Latencies:
    return Latencies(call.texts[0][0] - call.due for _, _, call in exchanges if call.texts)


def _latencies(exchanges: Sequence[_Exchange]) -> Latencies:
    return Latencies(latency for each in exchanges for latency in each.latencies())


def _plot(sides: dict[str, list[list[_Exchange]]]) -> Plot:
    curves = {name: Latencies.pooled(map(_latencies, each)).curve() for name, each in sides.items()}
    return Plot(
        name="proxy",
        title="Latency of a token",
        x_label="percentile",
        x_scale="percentile",
        y_label="latency (µs)",
        series={name: curve for name, curve in curves.items() if curve},
    )


def _answer(section: Section) -> Iterable[str]:
    row = {key: figure.value for key, figure in section.rows["proxy"].items()}
    if "added_p50" in row:
        yield (
            f"The proxy adds {duration(row['added_first_token'])} to the first token, and "
            f"{duration(row['added_p50'])} to each token ({duration(row['added_p99'])} at p99). "
            f"It holds back up to {row['most_held']:,.0f} characters."
        )
    if row["altered"] or row["altered_prompts"] or row["errors"]:
        yield (
            "Of clean traffic it altered {altered:.0f} replies and {altered_prompts:.0f} prompts, "
            "and {errors:.0f} requests failed."
        ).format(**row)
    else:
        yield "Clean text came through unaltered."
