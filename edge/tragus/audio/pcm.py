"""Uncompressed sample formats, and their decoding."""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tragus.audio.channels import Columns
from tragus.audio.source import SourceEvent
from tragus.estimate import State

# Encodings are libsndfile's subtypes, and PCM_24_IN_32 for a sample in the low three of four bytes.
ALSA_ENCODINGS = {
    "S16_LE": "PCM_16",
    "S24_3LE": "PCM_24",
    "S24_LE": "PCM_24_IN_32",
    "S32_LE": "PCM_32",
    "FLOAT_LE": "FLOAT",
}
SAMPLE_SIZES = {"PCM_16": 2, "PCM_24": 3, "PCM_24_IN_32": 4, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
SAMPLE_SIZES |= dict.fromkeys(("PCM_S8", "PCM_U8", "ULAW", "ALAW"), 1)
_DTYPES: dict[str, np.dtype] = {"PCM_16": np.dtype("<i2"), "PCM_32": np.dtype("<i4"), "FLOAT": np.dtype("<f4")}


class PcmFormat(NamedTuple):
    """The layout of interleaved samples."""

    rate: int
    channel_count: int
    encoding: str
    byte_order: str = "LITTLE"

    @property
    def frame_size(self) -> int:
        """The size in bytes of one sample of every channel."""
        return self.channel_count * SAMPLE_SIZES[self.encoding]

    def make_decoder(self) -> Callable[[bytes, int], np.ndarray]:
        """Return a function from bytes and a frame count to int16, Q31 or float32 (samples, channels)."""
        channel_count = self.channel_count
        if self.byte_order == "LITTLE" and self.encoding in _DTYPES:  # a view: this runs for every live block
            dtype = _DTYPES[self.encoding]
            return lambda data, frame_count: np.ndarray((frame_count, channel_count), dtype, data)
        if self.byte_order == "LITTLE" and self.encoding.startswith("PCM_24"):  # the shift drops the fourth byte
            strides = self.frame_size, SAMPLE_SIZES[self.encoding]
            return lambda data, count: np.ndarray((count, channel_count), "<i4", data + b"\0", 0, strides) << 8
        return self._decode_with_libsndfile

    def _decode_with_libsndfile(self, data: bytes, frame_count: int) -> np.ndarray:
        import soundfile  # a slow import, which a sound card's formats do not need

        with soundfile.SoundFile(io.BytesIO(data), "r", *self, "RAW") as sound:
            return sound.read(frame_count, "float32" if self.encoding in ("FLOAT", "DOUBLE") else "int32")


def decode_frames(chunks: Iterable[bytes], pcm_format: PcmFormat, columns: Columns) -> Iterator[SourceEvent]:
    """Yield `columns` of the frames that each chunk completes. An empty chunk stands for a read timeout."""
    decode = pcm_format.make_decoder()
    frame_size = pcm_format.frame_size
    pending = b""
    for chunk in chunks:
        pending += chunk
        if frame_count := len(pending) // frame_size:
            yield decode(pending, frame_count)[:, columns]
            pending = pending[frame_count * frame_size :]
        elif not chunk:
            yield State.STALLED
