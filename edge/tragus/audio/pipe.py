"""Audio from standard input or a named pipe."""

import logging
import os
import select
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tragus._support.files import format_path
from tragus.audio.channels import ChannelSelection
from tragus.audio.containers import DECODABLE, PCM_SIGNATURE, PROBE_SIZE, detect_container, suggest_conversion
from tragus.audio.pcm import ALSA_ENCODINGS, PcmFormat, decode_frames
from tragus.audio.samples import MAX_FLOAT_PEAK, check_rate, sanitize_live_samples
from tragus.audio.settings import STANDARD_INPUT_DEVICE, Capture
from tragus.audio.source import SourceEvent, StreamStart
from tragus.errors import InputError, require
from tragus.estimate import State

if TYPE_CHECKING:
    from tragus.audio.recording import Recording

log = logging.getLogger(__name__)

_READ_SIZE = 2**16  # the capacity of a pipe
_STALL_TIMEOUT_S = 0.5  # programs write in bursts, arecord up to this far apart
_MAX_BUFFERED_SIZE = 2**28


class PipedRecording:
    """The counterpart of `Recording` for a stream, which is read once, as it arrives."""

    def __init__(self, name: str, events: Iterator[SourceEvent]) -> None:
        self.name = name
        self.rate = next(event.rate for event in events if isinstance(event, StreamStart))
        self._events = events

    def read_blocks(self) -> Iterator[np.ndarray]:
        return (event for event in self._events if isinstance(event, np.ndarray))


def read_standard_input(settings: Capture, block_s: float, microphone_count: int = 2) -> Iterator[SourceEvent]:
    """Yield the events of standard input until it ends, with `stalled` every `block_s` while no data arrives."""
    chunks = _read_chunks(0, block_s)
    while (prefix := next(chunks, None)) == b"":
        yield State.STALLED
    if prefix:
        yield from _decode_stream(prefix, chunks, "standard input", settings, microphone_count)


def open_recording(path: Path, settings: Capture, microphone_count: int = 2) -> "Recording | PipedRecording":
    """Open a file, a named pipe, or `-` for standard input."""
    from tragus.audio.recording import Recording  # it loads libsndfile, which the daemon does not need

    is_standard_input = str(path) == STANDARD_INPUT_DEVICE
    content = None
    if is_standard_input or path.is_fifo():
        path = Path("standard input") if is_standard_input else path
        name = format_path(path)
        descriptor = 0 if is_standard_input else os.open(path, os.O_RDONLY)
        require(not os.isatty(descriptor), "standard input is a terminal; pipe audio into it, or name a file")
        chunks = filter(None, _read_chunks(descriptor, _STALL_TIMEOUT_S))
        prefix = next(chunks, b"")
        container = detect_container(prefix)
        if prefix and container not in DECODABLE:
            if not container and not PCM_SIGNATURE.match(prefix):
                rate, channel_count, encoding, _ = _get_raw_format(settings, microphone_count)
                log.info("%s has no header; reading %d channels of %s at %d Hz", name, channel_count, encoding, rate)
            return PipedRecording(name, _decode_stream(prefix, chunks, name, settings, microphone_count))
        buffer = bytearray(prefix)
        for chunk in chunks:
            buffer += chunk
            require(len(buffer) <= _MAX_BUFFERED_SIZE, f"{name} is compressed and over 256 MiB; pipe WAV instead")
        content = bytes(buffer)
    return Recording(path, settings.channels, swap=settings.swap, microphone_count=microphone_count, content=content)


def _read_chunks(descriptor: int, stall_period_s: float) -> Iterator[bytes]:
    """Yield data as it arrives, first PROBE_SIZE bytes or more, and b"" every `stall_period_s` of a stall."""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    timeout_s = _STALL_TIMEOUT_S
    pending = b""
    min_size = PROBE_SIZE
    while True:
        if not poll.poll(timeout_s * 1e3):
            timeout_s = stall_period_s
            yield b""
            continue
        try:
            chunk = os.read(descriptor, _READ_SIZE)
        except BlockingIOError:
            continue
        timeout_s = _STALL_TIMEOUT_S
        pending += chunk
        if pending and (len(pending) >= min_size or not chunk):
            yield pending
            pending = b""
            min_size = 0
        if not chunk:
            return


def _decode_stream(
    prefix: bytes, chunks: Iterator[bytes], name: str, settings: Capture, microphone_count: int
) -> Iterator[SourceEvent]:
    selection = ChannelSelection(settings.channels, settings.swap, microphone_count)
    if PCM_SIGNATURE.match(prefix):
        from tragus.audio.pcm_stream import decode_pcm_files  # it loads libsndfile

        events = decode_pcm_files(prefix, chunks, name, selection)
    elif container := detect_container(prefix):
        raise InputError(f"{name} is {container}, which cannot be streamed; {suggest_conversion()}")
    else:
        raw = _get_raw_format(settings, microphone_count)
        frames = decode_frames(chain([prefix], chunks), raw, selection.resolve_columns(name, raw.channel_count))
        events = chain([StreamStart(raw.rate)], frames)
    for event in events:
        if isinstance(event, np.ndarray):
            if event.dtype.kind == "f":
                event = _convert_floats(event, name)
        elif isinstance(event, StreamStart):
            check_rate(event.rate, name)
        yield event


def _get_raw_format(settings: Capture, microphone_count: int) -> PcmFormat:
    encoding = ALSA_ENCODINGS[settings.format or "S16_LE"]
    return PcmFormat(settings.rate or 16_000, settings.channel_count or microphone_count, encoding)


def _convert_floats(block: np.ndarray, name: str) -> np.ndarray:
    """Convert to Q31. The peak of a stream is not known in advance, so its full scale must be 1."""
    if np.count_nonzero(np.abs(block) > MAX_FLOAT_PEAK) > max(len(block) // 2, 64):
        raise InputError(f"{name} has floats far beyond full scale, which is 1; scale them down, or check its format")
    return sanitize_live_samples(block)
