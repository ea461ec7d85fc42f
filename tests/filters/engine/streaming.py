"""Ways to drive a scanner, shared by the filter tests."""

from itertools import pairwise

from handoff_filters import Redactor, render

LIVE = Redactor()
STRICT = Redactor("strict")


def cut(text, places):
    return [text[a:b] for a, b in pairwise([0, *sorted(places), len(text)])]


def streamed(chunks, redactor=LIVE, **options):
    scanner = redactor.scanner(**options)
    return render([*(piece for chunk in chunks for piece in scanner.feed(chunk)), *scanner.close()])


def at_every_cut(text, redactor=LIVE, **options):
    """The redacted text, having checked that no cut changes it."""
    whole = streamed([text], redactor, **options)
    assert streamed(text, redactor, **options) == whole
    for place in range(0, len(text), 1 + len(text) // 200):
        assert streamed(cut(text, [place]), redactor, **options) == whole
    return whole
