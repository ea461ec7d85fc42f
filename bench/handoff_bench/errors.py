"""The two ways in which a suite does not finish."""


class BenchError(Exception):
    """A measurement cannot be made. The message is one line, and names the cause."""


class Skipped(Exception):
    """A suite does not apply to this run. The message says why."""
