"""The destinations of the daemon's steered audio: standard output, a FIFO, or an ALSA device."""

import errno
import logging
import os
import shutil
import stat
from pathlib import Path
from typing import Protocol

from tragus._support.files import format_path
from tragus.audio.settings import ALSA_SINK_PREFIX, STANDARD_OUTPUT_SINK
from tragus.errors import require
from tragus.outputs.audio_pipe import AudioPipe

log = logging.getLogger(__name__)

_STDOUT_DESCRIPTOR = 1
_FIFO_MODE = 0o640  # the service's group, `audio`, can open the microphones anyway
_AUDIO_FILE_SUFFIXES = (".wav", ".flac")


class AudioSink(Protocol):
    """A destination that never blocks or raises, whatever its reader does."""

    def write_audio(self, audio: bytes) -> None: ...

    def close(self) -> None: ...


def check_audio_sink(sink: str) -> None:
    """Raise InputError unless the `audio_out` setting `sink` is usable. Nothing is opened or created."""
    if sink.startswith(ALSA_SINK_PREFIX):
        require(sink != ALSA_SINK_PREFIX, "audio_out needs a device after alsa:, such as alsa:plughw:Loopback,0")
        require(bool(shutil.which("aplay")), f"audio_out is {sink}, which needs aplay; install alsa-utils")
    elif sink == STANDARD_OUTPUT_SINK:
        status = os.fstat(_STDOUT_DESCRIPTOR)
        is_journal = os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
        require(not is_journal, "audio_out is -, but standard output is the journal; name a FIFO or an ALSA device")
        require(not os.isatty(_STDOUT_DESCRIPTOR), "audio_out is -, but standard output is a terminal; pipe it")
    elif not (path := Path(sink)).is_fifo():
        name = format_path(path)
        require(
            not os.path.lexists(path) and path.suffix.lower() not in _AUDIO_FILE_SUFFIXES,
            f"audio_out must be -, a FIFO or alsa:NAME, but {name} is none of them; `tragus replay` writes a file",
        )
        is_parent_writable = path.parent.is_dir() and os.access(path.parent, os.W_OK)
        require(is_parent_writable, f"cannot create the FIFO {name}: its directory does not exist or is read-only")


def open_audio_sink(sink: str) -> AudioSink:
    """Open a `sink` that `check_audio_sink` has accepted."""
    if sink.startswith(ALSA_SINK_PREFIX):
        from tragus.outputs.alsa_sink import AlsaSink  # subprocess is a slow import

        return AlsaSink(sink.removeprefix(ALSA_SINK_PREFIX))
    return _StandardOutputSink() if sink == STANDARD_OUTPUT_SINK else _FifoSink(Path(sink))


class _StandardOutputSink:
    def __init__(self) -> None:
        self._was_blocking = os.get_blocking(_STDOUT_DESCRIPTOR)
        self._pipe: AudioPipe | None = AudioPipe(_STDOUT_DESCRIPTOR, "standard output")

    def write_audio(self, audio: bytes) -> None:
        try:
            if self._pipe:
                self._pipe.write_audio(audio)
        except OSError as error:
            log.warning("no longer writing audio to standard output, but still listening: %s", error.strerror)
            self._pipe = None

    def close(self) -> None:
        os.set_blocking(_STDOUT_DESCRIPTOR, self._was_blocking)  # other processes can share the flag


class _FifoSink:
    """A FIFO that is open only while it has a reader, so that the kernel keeps no audio for the next one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = -1
        self._pipe: AudioPipe | None = None
        self._last_errno: int | None = None
        if not path.is_fifo():
            os.mkfifo(path, _FIFO_MODE)
            path.chmod(_FIFO_MODE)  # overrides the umask

    def write_audio(self, audio: bytes) -> None:
        try:
            (self._pipe or self._open_pipe()).write_audio(audio)
        except OSError as error:
            self.close()
            is_reader_absent = error.errno in (errno.ENXIO, errno.EPIPE)
            if not is_reader_absent and error.errno != self._last_errno:
                log.warning("cannot write audio to %s: %s", format_path(self._path), error.strerror)
            self._last_errno = error.errno

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1
        self._pipe = None

    def _open_pipe(self) -> AudioPipe:
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK)
        if not stat.S_ISFIFO(os.fstat(self._descriptor).st_mode):
            raise OSError(errno.EINVAL, "it is no longer a FIFO")
        self._pipe = AudioPipe(self._descriptor, format_path(self._path))
        return self._pipe
