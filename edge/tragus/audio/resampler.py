"""From Q31 (samples, channels) of any length and rate to whole blocks at 16 kHz."""

from collections.abc import Callable, Iterator

import numpy as np

from tragus.audio.decimator import DECIMATION_FACTOR, Decimator
from tragus.framing import SAMPLE_RATE

# Yields each block that its argument completes. The next block overwrites the previous one.
BlockResampler = Callable[[np.ndarray], Iterator[np.ndarray]]

_MAX_CHUNK_SIZE = 2**16  # samples; keeps the copies of a long input within the CPU's cache


def make_block_resampler(sample_rate: int, block_size: int, channel_count: int = 2) -> BlockResampler:
    """Return a resampler that is bit-exact at 16 and 48 kHz, and uses soxr at other rates."""
    if sample_rate == SAMPLE_RATE:
        return _BlockBuffer(block_size, channel_count).push_samples
    if sample_rate == DECIMATION_FACTOR * SAMPLE_RATE:
        buffer = _BlockBuffer(DECIMATION_FACTOR * block_size, channel_count)
        decimator = Decimator(block_size, channel_count)
        return lambda samples: map(decimator.decimate_block, buffer.push_samples(samples))
    return _make_soxr_resampler(sample_rate, block_size, channel_count)


def _make_soxr_resampler(sample_rate: int, block_size: int, channel_count: int) -> BlockResampler:
    import soxr  # most devices never need it

    buffer = _BlockBuffer(block_size, channel_count)
    stream = soxr.ResampleStream(sample_rate, SAMPLE_RATE, channel_count, "int32")

    def resample_samples(samples: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(samples), _MAX_CHUNK_SIZE):
            chunk = np.ascontiguousarray(samples[start : start + _MAX_CHUNK_SIZE])
            yield from buffer.push_samples(stream.resample_chunk(chunk))

    return resample_samples


class _BlockBuffer:
    """Cuts input of any length into blocks of one size, and keeps the remainder for the next call."""

    def __init__(self, block_size: int, channel_count: int) -> None:
        self._block = np.empty((block_size, channel_count), np.int32)
        self._buffered_count = 0

    def push_samples(self, samples: np.ndarray) -> Iterator[np.ndarray]:
        block = self._block
        start = 0
        while (end := start + len(block) - self._buffered_count) <= len(samples):
            block[self._buffered_count :] = samples[start:end]
            self._buffered_count = 0
            start = end
            yield block
        if remaining_count := len(samples) - start:
            block[self._buffered_count : self._buffered_count + remaining_count] = samples[start:]
            self._buffered_count += remaining_count
