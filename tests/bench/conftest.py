import json
import subprocess
import sys

import pytest

# Enough to show that each figure is made. None of them means anything at this size.
TINY = ["--streams", "2", "--rate", "100", "--seconds", "0.1", "--repeats", "1", "--scale", "0.002"]


@pytest.fixture(scope="session")
def bench_command():
    return [sys.executable, "-m", "handoff_gateway", "bench", *TINY]


@pytest.fixture(scope="session")
def bench(bench_command):
    def run(*arguments, **options):
        command = [*bench_command, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        done.report = json.loads(done.stdout) if "--json" in arguments and done.stdout else None
        return done

    return run
