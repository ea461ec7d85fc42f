"""Lines such as `0:"Hello"`, in which a short prefix says what the JSON after it is."""

import re

from handoff_filters.dialects.spec import Problem
from handoff_filters.messages import codec
from handoff_filters.messages.carriers import Carried

PREFIX = re.compile(rb'([0-9a-z]{1,2}):(?=["\[{])')


def unwrap(line: bytes) -> Carried | None:
    """The line as an object with one key, so that each prefix is a position of its own."""
    if not (prefix := PREFIX.match(line)):
        return None
    head = b'{"%b":' % prefix[1]
    data = b"%b%b}" % (head, line[prefix.end() :])
    if codec.loads_or_none(line[prefix.end() :]) is None:
        return None
    return Carried(data, lambda safe: prefix[0] + safe[safe.index(b":") + 1 : -1])


def error(problem: Problem) -> bytes:
    """The error part of the Vercel AI SDK's data stream."""
    return b"3:" + codec.dumps(f"{problem.code}: {problem.message}")
