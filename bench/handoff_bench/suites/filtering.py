"""The scanner by itself, with no socket."""

import json
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import accumulate, chain, cycle
from pathlib import Path

from handoff_bench import servers
from handoff_bench.baselines import filters as baselines
from handoff_bench.baselines import litellm_filter
from handoff_bench.baselines.filters import Filter
from handoff_bench.corpus import Reply
from handoff_bench.harness import Harness
from handoff_bench.load.agent import new_id
from handoff_bench.planting import FORMATS, plant
from handoff_bench.results import Column, Section, ratios
from handoff_filters import Redactor, RiskMeter
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.codec import encode

_PLANTED_KEYS = 2 * len(FORMATS)
_CHUNK_SIZES = {"64-byte chunks": 64, "64 KiB chunks": 64 * 1024}


def _sample(replies: Iterable[Reply], tokens: int) -> list[Reply]:
    """The first replies, cut off at that many tokens in all."""
    sample = []
    for reply in replies:
        sample.append(reply[:tokens])
        if (tokens := tokens - len(reply)) <= 0:
            break
    return sample


def _cpu_per_token_us(contender: Filter, replies: Sequence[Reply], _: int = 0) -> float:
    return sum(contender.run(reply).cpu_s for reply in replies) * 1e6 / sum(map(len, replies))


def _held(contender: Filter, replies: Iterable[Reply]) -> list[int]:
    """After each token of clean text, how many characters had gone in and not yet come out."""
    held: list[int] = []
    for reply in replies:
        outputs = contender.run(reply).outputs
        if "".join(outputs) == "".join(reply):
            held += accumulate(len(a) - len(b) for a, b in zip(reply, outputs, strict=False))
    return held


def _percent_delayed(held: Sequence[int]) -> list[float]:
    return [100 * sum(map(bool, held)) / len(held)] if held else []


def scanner(harness: Harness) -> Section:
    ours, handoff_id = baselines.scanner(Redactor()), new_id()
    replies = _sample(cycle(harness.corpus.clean), harness.settings.scaled(50_000, least=100))
    frames = [
        encode(requests.Chunk(id=handoff_id, seq=seq, text=token)).decode()
        for reply in replies
        for seq, token in enumerate(reply, 1)
    ]

    def parse(_: int) -> float:
        began = time.thread_time()
        for frame in frames:
            json.loads(frame)
        return (time.thread_time() - began) * 1e6 / len(frames)

    delayed = _percent_delayed(_held(ours, harness.corpus.clean))  # This warms it up, too.
    contenders: dict[str, Callable[[int], float]] = {
        "scanner": partial(_cpu_per_token_us, ours, replies),
        "json.loads": parse,
    }
    costs = harness.interleave(contenders, rounds=2 * harness.settings.repeats + 1)
    section = Section(
        method=f"CPU time over {len(frames):,} clean tokens, with a new stream for each reply. A "
        "token is delayed if any of it is still held after it was fed.",
        columns={
            "cpu_per_token": Column("CPU per token", "µs"),
            "delayed": Column("delayed", "%", exact=True),
        },
        contenders={"scanner": ours.setup, "json.loads": "of each token's `chunk` frame"},
    )
    section.add_row("scanner", cpu_per_token=costs["scanner"], delayed=delayed)
    section.add_row("json.loads", cpu_per_token=costs["json.loads"])
    section.add_target(
        "scanner CPU per token / json.loads", ratios(*costs.values()), "at most", 0.6
    )
    section.add_target("clean tokens delayed", delayed, "at most", 0.5, "%")
    return section


def filters(harness: Harness) -> Section:
    redactor = Redactor()
    ours = baselines.scanner(redactor)
    # LiteLLM takes about a second for every 3,000 tokens, and all must get the same ones.
    tokens = harness.settings.scaled(5000 if harness.settings.thorough else 2000, least=100)
    timed, clean = (
        _sample(harness.corpus.clean, tokens),
        _sample(harness.corpus.replies, 3 * tokens),
    )
    planted = [plant(harness.corpus.stream(seed, 60), seed) for seed in range(_PLANTED_KEYS)]
    section = Section(
        method=f"Leaked characters are of {len(planted)} planted keys with "
        f"{sum(len(each.value) for each in planted):,} in all. The corpus is taken to be clean: "
        f"altered counts those of its first {len(clean):,} replies that a filter changed, and "
        f"false cutovers those of all {len(harness.corpus.replies):,} that the gateway would cut.",
        columns={
            "cpu_per_token": Column("CPU per token", "µs"),
            "delayed": Column("delayed", "%", exact=True),
            "most_held": Column("most held", "chars", exact=True),
            "leaked": Column("leaked", "chars", exact=True),
            "altered": Column("altered", exact=True),
            "false_cutovers": Column("false cutovers", exact=True),
        },
    )
    contenders = [ours, *baselines.PEERS]
    if find_spec("litellm"):
        harness.show_progress("loading LiteLLM")
        try:
            contenders.append(litellm_filter.content_filter())
        except (ImportError, AttributeError) as error:
            section.warnings.append(f"LiteLLM is left out, since its filter does not load: {error}")

    for each in contenders:
        harness.show_progress(each.name)
        section.contenders[each.name] = each.setup
        held = _held(each, timed)
        section.add_row(
            each.name,
            delayed=_percent_delayed(held),
            most_held=[max(held, default=None)],
            leaked=[sum(key.leaked("".join(each.run(key.tokens).outputs)) for key in planted)],
            altered=[sum("".join(each.run(reply).outputs) != "".join(reply) for reply in clean)],
        )
    cut = sum(_cuts_over(redactor, reply) for reply in harness.corpus.replies)
    section.add_row(ours.name, false_cutovers=[cut])

    def steady_cost(each: Filter, _: int) -> float:
        each.run(timed[0][:500])  # The contender before it has emptied the processor's caches.
        return _cpu_per_token_us(each, timed)

    costs = harness.interleave({each.name: partial(steady_cost, each) for each in contenders})
    for name, samples in costs.items():
        section.add_row(name, cpu_per_token=samples)
    slower = ratios(costs.get(litellm_filter.NAME, []), costs[ours.name])
    section.add_target("LiteLLM CPU per token / scanner", slower, "at least", 150)
    return section


def _cuts_over(redactor: Redactor, reply: Reply) -> bool:
    stream = redactor.stream()
    stream.feed("".join(reply))
    stream.close()
    return any(map(RiskMeter().add, stream.findings))


def chunks(harness: Harness) -> Section:
    ours = baselines.scanner(Redactor())
    text = harness.corpus.text(harness.settings.scaled(4_000_000, least=max(_CHUNK_SIZES.values())))
    megabytes = len(text.encode()) / 1e6

    def speed(size: int, _: int) -> float:
        return (
            megabytes / ours.run([text[at : at + size] for at in range(0, len(text), size)]).cpu_s
        )

    speeds = harness.interleave({name: partial(speed, size) for name, size in _CHUNK_SIZES.items()})
    section = Section(
        method=f"CPU time over {megabytes:.1f} MB of the corpus, repeated as needed.",
        columns={"speed": Column("speed", "MB/s", "higher")},
    )
    for name, samples in speeds.items():
        section.add_row(name, speed=samples)
    small, large = speeds.values()
    section.add_target("speed on 64 KiB chunks / 64-byte", ratios(large, small), "at least", 5)
    section.add_target("speed on 64 KiB chunks", large, "at least", 60, "MB/s")
    return section


def startup(harness: Harness) -> Section:
    script = shutil.which("handoff-gateway", path=Path(sys.executable).parent)
    commands = {
        "redact": [*([script] if script else servers.COMMAND), "redact"],
        "import regex": [sys.executable, "-c", "import regex"],
    }
    line = "".join(chain(harness.corpus.stream(0, 20), "\n")).encode()

    def time_ms(name: str, _: int = 0) -> float:
        began = time.perf_counter()
        harness.processes.output(name, commands[name], line)
        return (time.perf_counter() - began) * 1000

    for name in commands:
        time_ms(name)  # Fills the caches of the disk and of Python.
    contenders: dict[str, Callable[[int], float]] = {n: partial(time_ms, n) for n in commands}
    times = harness.interleave(contenders, rounds=3 * harness.settings.repeats)
    section = Section(
        method="From starting the process until it has exited, with one line to redact.",
        columns={"time": Column("time", "ms")},
    )
    for name, samples in times.items():
        section.add_row(name, time=samples)
    section.add_target("`redact` start-up / `import regex`", ratios(*times.values()), "at most", 4)
    return section
