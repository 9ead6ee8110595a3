"""Escaped, rate-limited and non-blocking logging for a long-running process."""

import logging
import math
import select
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tragus._support.files import escape_control_characters

_MIN_LOG_INTERVAL_S = 10.0
_STDERR_DESCRIPTOR = 2


class EscapingFormatter(logging.Formatter):
    """A formatter that keeps control characters, as from a file name, away from the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))


class Throttle:
    """A counter of frequent events that limits how often they are logged."""

    def __init__(self) -> None:
        self.count = 0
        self._last_log_time = -math.inf

    def is_due(self) -> bool:
        """Count one event, and return whether to log it."""
        self.count += 1
        if time.monotonic() < self._last_log_time + _MIN_LOG_INTERVAL_S:
            return False
        self._last_log_time = time.monotonic()
        return True


@contextmanager
def use_nonblocking_logging() -> Iterator[None]:
    """Drop log records while standard error is a full pipe or a stopped terminal."""
    handlers = logging.getLogger("tragus").handlers
    for handler in handlers:
        handler.addFilter(_is_stderr_writable)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(_is_stderr_writable)


def _is_stderr_writable(_: logging.LogRecord) -> bool:
    _readable, writable, _failed = select.select([], [_STDERR_DESCRIPTOR], [], 0)
    return bool(writable)
