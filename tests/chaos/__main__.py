"""`python -m tests.chaos --store redis --faults 200 --seed 1`. Exits with 1 on a violation."""

import asyncio
import math
import pickle
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.chaos.bugs import BUGS
from tests.chaos.checker import check
from tests.chaos.run import run

_SHOWN = 20


@click.command()
@click.option("--store", type=click.Choice(["sqlite", "redis"]), default="sqlite")
@click.option("--faults", type=click.IntRange(0), default=200)
@click.option("--seed", type=int, default=1)
@click.option("--plant", type=click.Choice(list(BUGS)), multiple=True, help="A bug to be caught.")
@click.option("--settle", default=90.0, help="Seconds to wait for outcomes after the last fault.")
@click.option("--minutes", default=math.inf, help="Inflict no more faults after this long.")
@click.option("--save", type=click.File("wb"), help="Pickle the history to this file.")
def main(store, faults, seed, plant, settle, minutes, save):
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as directory:
        options = {"planted": plant, "settle_s": settle, "limit_s": 60 * minutes}
        history = asyncio.run(run(Path(directory), store, faults, seed, **options))
    if save:
        pickle.dump(history, save)
    violations = check(history)
    states = [outcome.state if outcome else "none" for outcome in history.stored_outcomes.values()]
    report = {
        "run": f"{store}, seed {seed}, {time.monotonic() - started:.0f} s",
        "faults": _tally(history.faults.elements()),
        "handoffs": _tally(states),
        "frames": _tally(frame["type"] for frame in history.frames),
        "kinds": _tally(handoff.rstrip("0123456789") for handoff in history.opened),
        "streams stored": len(history.stored_streams),
        "read whole by": _tally(each.reader for each in history.readings if each.finished),
        "keys sent": len(history.secrets),
        "board writes": f"{len(history.written)}, and {history.unanswered_writes} unanswered",
        "explicit errors": _tally(code for _, code in history.errors),
        "violations": _tally(violation.kind for violation in violations),
    }
    for label, value in report.items():
        click.echo(f"{label:16}{value}")
    for kind, where in violations[:_SHOWN]:
        click.echo(f"  {kind}: {where}")
    sys.exit(1 if violations else 0)


def _tally(names):
    counts = Counter(names)
    parts = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    return f"{counts.total()} ({parts})" if counts else "0"


main()
