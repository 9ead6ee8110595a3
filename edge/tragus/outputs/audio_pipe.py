"""Live audio into a pipe, from which the writer withdraws whatever its reader has not taken in time."""

import fcntl
import logging
import os
import socket
import stat
import termios
import time
from collections import deque
from contextlib import suppress

from tragus._support.logs import Throttle
from tragus.framing import SAMPLE_RATE
from tragus.outputs.links import query_byte_count
from tragus.outputs.steered_audio import SAMPLE_SIZE

log = logging.getLogger(__name__)

_MAX_AGE_S = 0.5
_LARGE_CAPACITY = 2**20  # absorbs the bursts of an input that is faster than real time
_SMALL_CAPACITY = round(_MAX_AGE_S * SAMPLE_RATE) * SAMPLE_SIZE


class AudioPipe:
    """A non-blocking writer to `descriptor`. A socket or another user's pipe gets a small buffer instead of expiry.

    Attributes:
        last_read_s: The last monotonic time at which the pipe's reader had taken recent audio.
    """

    def __init__(self, descriptor: int, name: str) -> None:
        self.last_read_s = time.monotonic()
        self._descriptor = descriptor
        self._name = name
        self._read_path = f"/proc/self/fd/{descriptor}"
        self._recent_writes: deque[tuple[float, int]] = deque()  # the time and the size of each
        self._recent_size = 0
        self._drop_throttle = Throttle()
        mode = os.fstat(descriptor).st_mode
        self._can_withdraw = stat.S_ISFIFO(mode) and os.access(self._read_path, os.R_OK)
        os.set_blocking(descriptor, False)
        if stat.S_ISSOCK(mode):
            with socket.socket(fileno=os.dup(descriptor)) as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SMALL_CAPACITY)
        elif stat.S_ISFIFO(mode):
            with suppress(OSError):  # the user's quota of pipe pages can be exhausted
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _LARGE_CAPACITY if self._can_withdraw else _SMALL_CAPACITY)

    def write_audio(self, audio: bytes) -> None:
        """Write as much of `audio` as fits. Raise BrokenPipeError if the reader has gone."""
        now_s = time.monotonic()
        if self._can_withdraw:
            self._discard_expired(now_s)
        try:
            written_size = os.write(self._descriptor, audio)
        except BlockingIOError:
            written_size = 0
        if self._can_withdraw:
            self._recent_writes.append((now_s, written_size))
            self._recent_size += written_size
        if written_size < len(audio):
            self._report_drop()

    def _discard_expired(self, now_s: float) -> None:
        """Read back the queued audio that is older than _MAX_AGE_S."""
        queued_size = query_byte_count(self._descriptor, termios.FIONREAD)
        if queued_size < self._recent_size:
            self.last_read_s = now_s
        while self._recent_writes and self._recent_writes[0][0] < now_s - _MAX_AGE_S:
            self._recent_size -= self._recent_writes.popleft()[1]
        if (expired_size := queued_size - self._recent_size) >= SAMPLE_SIZE:
            # The read end is open only briefly, because it would hide the reader's exit.
            with open(self._read_path, "rb", buffering=0, opener=_open_nonblocking) as reader:
                reader.read(expired_size - expired_size % SAMPLE_SIZE)
            self._report_drop()

    def _report_drop(self) -> None:
        if self._drop_throttle.is_due():
            count = self._drop_throttle.count
            log.warning("%s is not read in time, so audio was dropped (%d so far)", self._name, count)


def _open_nonblocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)
