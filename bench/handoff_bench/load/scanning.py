"""Times the scanner of whichever checkout is on the import path.

It runs as a script and uses only the public interface, so that it can time another version. It
reads a job from standard input, and prints each piece of work's least CPU seconds.
"""

import json
import sys
import time
from functools import partial
from typing import Any

from handoff_filters import Redactor

_TRIES = 3  # The first also compiles the rules.


def _stream(redactor: Redactor, opening: str, replies: list[list[str]]) -> float:
    spent = 0.0
    for reply in replies:
        scanner = redactor.scanner()
        scanner.feed(opening)
        began = time.process_time()
        for token in reply:
            scanner.feed(token)
        spent += time.process_time() - began
    return spent


def _whole(redactor: Redactor, value: Any) -> float:
    began = time.process_time()
    redactor.redact_json(value)
    return time.process_time() - began


def main() -> None:
    job, redactor = json.load(sys.stdin), Redactor()
    if guarding := getattr(redactor, "guarding", None):  # As a gateway guards its own secret.
        redactor = guarding(job["secret"])
    work = {name: partial(_whole, redactor, value) for name, value in job["values"].items()}
    for name, opening in job["openings"].items():
        work[name] = partial(_stream, redactor, opening, job["replies"])
    tries = [{name: run() for name, run in work.items()} for _ in range(_TRIES)]
    json.dump({name: min(each[name] for each in tries) for name in work}, sys.stdout)


if __name__ == "__main__":
    main()
