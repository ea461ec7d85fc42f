"""Run suites, and gather their sections into a report."""

import os
import platform
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from handoff_bench.corpus import load_corpus
from handoff_bench.errors import BenchError, Skipped
from handoff_bench.harness import Harness
from handoff_bench.load.agent import check_access
from handoff_bench.processes import allow_many_files
from handoff_bench.results import FORMAT, Report, Section
from handoff_bench.settings import Settings
from handoff_bench.suites import Suite
from handoff_gateway import __version__


def run(
    suites: Mapping[str, Suite],
    settings: Settings,
    *,
    token: str | None = None,
    progress: Callable[[int, str], None] = lambda done, doing: None,
    finished: Callable[[str, Section], None] = lambda name, section: None,
) -> Report:
    """A suite that fails has the error in its section, and the others go on."""
    started, machine = datetime.now(UTC), _machine()
    corpus = load_corpus(settings.corpus)
    if (limit := allow_many_files()) < 2 * settings.streams + 64:
        raise BenchError(f"each stream takes two open files, and `ulimit -n` is {limit:,}")
    names = list(suites)
    sections: dict[str, Section] = {}

    def show_progress(doing: str) -> None:
        progress(len(sections), f"{names[len(sections)]}: {doing}")

    with closing(Harness(settings, corpus, token, show_progress)) as harness:
        if settings.url:
            harness.generator.call(check_access, harness.gateway.endpoint)
        for name in names:
            show_progress("starting")
            sections[name] = _run_suite(suites[name], harness)
            finished(name, sections[name])
    return Report(
        format=FORMAT,
        version=__version__,
        started=started.isoformat(timespec="seconds"),
        machine=machine,
        settings=settings,
        corpus=corpus.summary,
        suites=sections,
    )


def _run_suite(suite: Suite, harness: Harness) -> Section:
    began = time.monotonic()
    try:
        section = suite.run(harness)
    except Skipped as reason:
        section = Section(skipped=str(reason))
    except BenchError as error:
        section = Section(error=str(error))
        harness.reset()
    section.title = suite.title
    section.took_s = round(time.monotonic() - began, 1)
    return section


def _machine() -> dict[str, str]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if line.startswith("model name")).partition(": ")[2]
    return {
        "processor": processor,
        "cores": str(os.cpu_count()),
        "load": f"{os.getloadavg()[0]:.1f}",
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("aiohttp", "websockets", "uvloop")},
    }
