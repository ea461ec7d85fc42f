"""Reporting an exception without its message, which may quote the text being handled."""

import logging
import traceback


def log_exception(logger: logging.Logger, what: str, error: BaseException) -> None:
    stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    logger.error("%s: %s\n%s", what, type(error).__name__, stack)
