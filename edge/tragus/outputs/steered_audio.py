"""The steered audio as mono S16_LE at 16 kHz, aligned with the input, and its WAV file."""

import wave
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tragus._support.files import check_writable, format_path, replace_atomically
from tragus.beamforming import LATENCY_SAMPLES
from tragus.errors import require
from tragus.estimate import Estimate
from tragus.framing import BLOCK_SIZE, SAMPLE_RATE

SAMPLE_SIZE = 2  # bytes
_MAX_WAV_SAMPLES = 37 * 3_600 * SAMPLE_RATE  # just under 4 GiB


def encode_audio(estimates: Sequence[Estimate]) -> bytes:
    """Join the audio of consecutive `estimates`, without the beamformer's latency at the start of the stream."""
    if not estimates:
        return b""
    latency_samples = max(LATENCY_SAMPLES - estimates[0].seq * BLOCK_SIZE, 0)
    blocks = [estimate.audio.tobytes() for estimate in estimates if estimate.audio is not None]
    return b"".join(blocks)[latency_samples * SAMPLE_SIZE :]


def check_wav_path(path: Path) -> None:
    """Raise InputError unless the steered audio can be written to `path`."""
    is_wav = path.suffix.lower() == ".wav"
    require(is_wav, f"--audio-out is {format_path(path)}, but `replay` needs a name that ends in .wav; `run` streams")
    check_writable(path)


@contextmanager
def open_wav_writer(path: Path) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that appends audio to a WAV file, which appears at `path` unless the block raises."""
    name = format_path(path)
    with replace_atomically(path) as temporary_path, wave.open(str(temporary_path), "wb") as wav:
        wav.setnchannels(1)
        wav.setsampwidth(SAMPLE_SIZE)
        wav.setframerate(SAMPLE_RATE)

        def write_audio(audio: bytes) -> None:
            require(wav.tell() < _MAX_WAV_SAMPLES, f"{name} would exceed a WAV file's 37 hours; split the input")
            wav.writeframesraw(audio)

        yield write_audio
