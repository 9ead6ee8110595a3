"""Playback of a recorded run: the localizer receives the daemon's input in the same order and block sizes."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from tragus._support.files import format_path
from tragus.audio.channels import Channels
from tragus.audio.recording import Recording
from tragus.audio.source import StreamStart
from tragus.errors import InputError, require
from tragus.estimate import Estimate
from tragus.localizer import Localizer
from tragus.service.runs.layout import JOURNAL_NAME, AudioEntry, GapEntry, JournalEntry, get_audio_path

log = logging.getLogger(__name__)

_MAX_LINE_SIZE = 2**20
_MAX_HEADER_SIZE = 128  # a WAV file up to this size counts as empty


def play_run(run: Path, localizer: Localizer, channels: Channels | None = None) -> Iterator[tuple[Estimate, float]]:
    """Yield each estimate with the Unix time in the daemon's message.

    `channels` selects among the run's microphones if `localizer` has fewer.
    """
    stream_number = 0
    reader = None
    for entry in _read_journal(run / JOURNAL_NAME):
        match entry:
            case StreamStart():
                stream_number += 1
                reader = _SampleReader(get_audio_path(run, stream_number), channels, localizer.channel_count)
                localizer.restart(entry.rate)
            case AudioEntry():
                block = reader.read_samples(entry.samples) if reader else None
                if block is None:
                    log.warning("the audio of %s ends before its journal, so the replay ends there", format_path(run))
                    return
                yield from ((estimate, entry.time) for estimate in localizer.process(block))
            case GapEntry():
                yield localizer.skip(entry.state), entry.time
            case _:
                entry.apply_to(localizer)


def _read_journal(path: Path) -> Iterator[JournalEntry]:
    name = format_path(path)
    decoder = msgspec.json.Decoder(JournalEntry)
    with path.open("rb") as file:
        for line_number, line in enumerate(iter(partial(file.readline, _MAX_LINE_SIZE), b""), 1):
            if not line.endswith(b"\n") or b"\0" in line:  # some file systems zero-fill unwritten blocks
                log.warning(
                    "%s is truncated at line %d, as by a power cut, so the replay ends there", name, line_number
                )
                return
            try:
                yield decoder.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise InputError(f"{name} is damaged at line {line_number}: {error}") from error


class _SampleReader:
    """A reader of any number of samples at a time from an audio file, which it opens at the first read."""

    def __init__(self, path: Path, channels: Channels | None, microphone_count: int) -> None:
        self._blocks = self._read_blocks(path, channels, microphone_count)
        self._buffer = np.empty((0, microphone_count), np.int16)

    def read_samples(self, sample_count: int) -> np.ndarray | None:
        """Return (`sample_count`, microphones), or None if fewer samples remain."""
        while len(self._buffer) < sample_count:
            block = next(self._blocks, None)
            if block is None:
                return None
            self._buffer = np.concatenate([self._buffer.astype(block.dtype, copy=False), block])
        samples = self._buffer[:sample_count]
        self._buffer = self._buffer[sample_count:]
        return samples

    @staticmethod
    def _read_blocks(path: Path, channels: Channels | None, microphone_count: int) -> Iterator[np.ndarray]:
        require(path.exists(), f"{format_path(path)} is missing from its run")
        if path.stat().st_size > _MAX_HEADER_SIZE:
            yield from Recording(path, channels, microphone_count=microphone_count).read_blocks()
