"""Playback of the steered audio. It runs in another process, because ALSA's plugins can block their caller."""

import logging
import math
import os
import time
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from tragus.framing import SAMPLE_RATE
from tragus.outputs.audio_pipe import AudioPipe

log = logging.getLogger(__name__)

_APLAY_COMMAND = ("aplay", "--quiet", "--file-type=raw", "--format=S16_LE", "--channels=1", f"--rate={SAMPLE_RATE}")
_APLAY_BUFFERING = ("--period-time=32000", "--buffer-time=256000", "--start-delay=160000")  # in microseconds
# If the named node is missing, PipeWire would otherwise play the microphones through the default loudspeakers.
_PIPEWIRE_PROPERTIES = "{ node.dont-fallback=true node.dont-reconnect=true }"
_PLAYER_RETRY_INTERVAL_S = 2.0
_PLAYER_TIMEOUT_S = 2.0
_MAX_ERROR_SIZE = 2**16


class AlsaSink:
    """An `aplay` process on `device`, which is restarted if it exits or stalls."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._environment = os.environ | {"PIPEWIRE_PROPS": _PIPEWIRE_PROPERTIES}  # before capture disables remixing
        self._player: Popen[bytes] | None = None
        self._pipe: AudioPipe | None = None
        self._error_reader, self._error_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._next_start_s = -math.inf
        self._is_down = False

    def write_audio(self, audio: bytes) -> None:
        now_s = time.monotonic()
        if not self._pipe and now_s < self._next_start_s:
            return
        try:
            pipe = self._pipe or self._start_player(now_s)
            pipe.write_audio(audio)
        except OSError as error:
            self._stop_player(self._read_player_error() or str(error))
            return
        if now_s > pipe.last_read_s + _PLAYER_TIMEOUT_S:  # its buffer now holds old audio
            self._stop_player("the device has stalled")
        elif self._is_down and pipe.last_read_s > self._next_start_s:
            self._is_down = False
            log.info("playing audio to %s again", self._device)

    def close(self) -> None:
        if self._player:
            assert self._player.stdin
            self._player.stdin.close()
            with suppress(TimeoutExpired):
                self._player.wait(_PLAYER_TIMEOUT_S)  # lets it play the rest
            self._player.kill()
            self._player.wait()
        os.close(self._error_reader)
        os.close(self._error_writer)

    def _start_player(self, now_s: float) -> AudioPipe:
        self._next_start_s = now_s + _PLAYER_RETRY_INTERVAL_S
        if self._player:
            self._player.poll()  # reaps the previous one
        command = [*_APLAY_COMMAND, *_APLAY_BUFFERING, f"--device={self._device}"]
        self._player = Popen(command, 0, stdin=PIPE, stdout=DEVNULL, stderr=self._error_writer, env=self._environment)
        assert self._player.stdin
        self._pipe = AudioPipe(self._player.stdin.fileno(), f"the ALSA device {self._device}")
        return self._pipe

    def _stop_player(self, failure: str) -> None:
        self._pipe = None
        if self._player and self._player.stdin:
            self._player.kill()
            self._player.stdin.close()
        if not self._is_down:
            log.warning("cannot play audio to %s (retrying): %s", self._device, failure)
        self._is_down = True

    def _read_player_error(self) -> str:
        """Return the last line that `aplay` has printed, if any."""
        with suppress(BlockingIOError):
            return os.read(self._error_reader, _MAX_ERROR_SIZE).decode(errors="replace").strip().rpartition("\n")[2]
        return ""
