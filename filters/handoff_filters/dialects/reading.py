"""What an event says, for a program that reads a stream and does not scan it."""

from typing import Any, NamedTuple

from handoff_filters.dialects.catalog import recognise
from handoff_filters.dialects.paths import find, steps
from handoff_filters.dialects.spec import Dialect, holds


class Reading(NamedTuple):
    """The text that one event adds to a reply, on all channels."""

    text: str
    is_last: bool
    has_ending: bool  # Whether its dialect has an event that ends a reply.


def read_event(event: Any, own: Dialect | None = None, *, streamed: bool = True) -> Reading:
    dialect = recognise(event, own)
    values = [
        value
        for text in dialect.texts
        for place, value in find(event, steps(text.path))
        if holds(text.when, event, place)
    ]
    if not streamed and not values:
        values = [value for path in dialect.unstreamed for _, value in find(event, steps(path))]
    endings = [end for end in dialect.ends if end.final]
    return Reading(
        "".join(value for value in values if isinstance(value, str)),
        any(holds(end.when, event) for end in endings),
        bool(endings),
    )
