"""Handling of standard streams that are closed, full, or piped to a reader that exits."""

import io
import os
import sys
from contextlib import suppress
from typing import Any

from tragus._support.files import escape_control_characters


def prepare_streams() -> None:
    """Open /dev/null for each closed stream, so that no file or socket gets its descriptor."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            _redirect_to_null(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w", closefd=False))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names that the locale cannot encode


def print_to_stderr(text: str) -> None:
    """Print a line with its control characters escaped, and ignore a failure to do so."""
    with suppress(OSError):
        print(escape_control_characters(text), file=sys.stderr, flush=True)


def ignore_broken_stdout() -> None:
    """Discard standard output once its reader exits, so that a command still writes its output files."""
    original = sys.__stdout__
    if original and sys.stdout is original:
        pipe = io.BufferedWriter(_BrokenPipeTolerantFile(original.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(pipe, original.encoding, original.errors, line_buffering=True)


def flush_or_discard() -> None:
    """Flush the output streams or discard their buffers, which Python would retry at exit with a traceback."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _redirect_to_null(stream.fileno())


class _BrokenPipeTolerantFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        with suppress(BrokenPipeError):
            return super().write(data)
        return len(data)


def _redirect_to_null(descriptor: int) -> None:
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    if null_descriptor != descriptor:
        os.dup2(null_descriptor, descriptor)
        os.close(null_descriptor)
    os.set_inheritable(descriptor, True)
