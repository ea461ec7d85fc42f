"""What the harnesses share: Atheris, and a gateway in this process that notes logged errors."""

import asyncio
import logging
import sys
import tempfile
from contextlib import AsyncExitStack, contextmanager

from handoff_gateway.config import parse_config
from handoff_gateway.server.process.run import running


class Complaints(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.messages = []

    def emit(self, record):
        self.messages.append(self.format(record))

    def check(self):
        messages, self.messages = self.messages, []
        assert not messages, messages


@contextmanager
def gateway_target(fuzz_one):
    """A function of bytes that runs `fuzz_one(started, data)` against one open gateway."""
    loggers, complaints = map(logging.getLogger, ("handoff_gateway", "asyncio")), Complaints()
    with tempfile.TemporaryDirectory() as data_dir, asyncio.Runner() as runner:
        stack = AsyncExitStack()
        config = parse_config({"server": {"data": data_dir, "port": 0, "open": True}})
        started = runner.run(stack.enter_async_context(running(config)))
        for logger in loggers:
            logger.addHandler(complaints)
            stack.callback(logger.removeHandler, complaints)

        def test_one_input(data):
            runner.run(fuzz_one(started, data))
            complaints.check()

        try:
            yield test_one_input
        finally:
            runner.run(stack.aclose())


def main(target):
    """Arguments go to libFuzzer, such as `-max_total_time=60` or the file of a failed input."""
    import atheris

    with target() as test_one_input:
        for name, module in list(sys.modules.items()):
            if name.startswith(("handoff_gateway.", "handoff_filters.messages")):
                for function in _functions_of(vars(module), name):
                    atheris.instrument_func(function)
        atheris.Setup(
            [sys.argv[0], "-len_control=0", "-max_len=256", *sys.argv[1:]], test_one_input
        )
        atheris.Fuzz()


def _functions_of(namespace, module_name):
    for member in list(namespace.values()):
        if getattr(member, "__module__", None) == module_name:
            if isinstance(member, type):
                yield from _functions_of(vars(member), module_name)
            elif hasattr(member, "__code__"):
                yield member
